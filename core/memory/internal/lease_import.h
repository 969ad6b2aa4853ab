// The receiving side of recycled buffers (see lease.h). It caches the mapping
// of each buffer, since senders send the same buffers again and again.

#ifndef TINE_CORE_MEMORY_INTERNAL_LEASE_IMPORT_H_
#define TINE_CORE_MEMORY_INTERNAL_LEASE_IMPORT_H_

#include <sys/types.h>

#include <cstddef>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// Maps the buffer of a kLeased handle, which must have one descriptor. The
// storage holds the lease through a mapping, so it needs no descriptor.
// Thread-safe.
absl::StatusOr<StoragePtr> ImportLease(const Handle& handle);

// Whether `storage` came from ImportLease, and can be handed on.
bool IsReceivedBuffer(const Storage& storage);

// Drops the cached mappings of the buffers of `owner`, a process that will send
// no more.
void ForgetBuffersOf(pid_t owner);

// Drops cached mappings, least recently used first, until at most `bytes`
// remain.
void TrimImports(size_t bytes);

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_LEASE_IMPORT_H_
