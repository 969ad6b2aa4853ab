// The sending side of recycled buffers (see lease.h). It keeps the buffers that
// this process has made, and reuses those on which no lease remains.

#ifndef TINE_CORE_MEMORY_INTERNAL_RECYCLER_H_
#define TINE_CORE_MEMORY_INTERNAL_RECYCLER_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// A private storage of `size` (not 0) uninitialized bytes in a recycled buffer,
// which can be handed over to a receiver without a copy. Never waits for a
// receiver. With OnFork::kKeep a forked child holds the lease too, so the
// contents last for as long as it needs them. Thread-safe.
absl::StatusOr<StoragePtr> AcquireBuffer(size_t size, OnFork on_fork);

// Whether this process is running out of descriptors for leases, which cost one
// or two each. A new message should then keep its tensors on the heap until it
// is sent.
bool LeasesAreScarce();

// Whether leases take as much as half of this process's descriptors. Even a
// tensor that asks to be recycled should then be on the heap.
bool LeasesAreExhausted();

// Drops kept buffers, least recently used first, until at most `bytes` remain.
void TrimBuffers(size_t bytes);

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_RECYCLER_H_
