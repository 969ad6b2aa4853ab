// Working memory for kernels. It comes straight from mmap, since malloc may
// keep what is freed. A forked child does not inherit it.

#ifndef TINE_KERNELS_INTERNAL_SCRATCH_H_
#define TINE_KERNELS_INTERNAL_SCRATCH_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace tine::internal {

// The deleter of Scratch, which keeps the block for reuse or unmaps it.
struct RecycleScratch {
  void operator()(float* data) const;
  size_t bytes = 0;
};
using Scratch = std::unique_ptr<float, RecycleScratch>;

// Room for `count` uninitialized floats, aligned to a page. Vector code may
// read up to 1 KiB past them. Thread-safe.
absl::StatusOr<Scratch> TakeScratch(int64_t count);

// Unmaps the blocks that are kept for reuse. Thread-safe.
void ReleaseIdleScratch();

}  // namespace tine::internal

#endif  // TINE_KERNELS_INTERNAL_SCRATCH_H_
