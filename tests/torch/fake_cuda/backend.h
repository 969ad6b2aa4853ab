// A libtorch_cuda.so for the fake driver. In LD_PRELOAD, it gives any libtorch
// a CUDA backend, so that programs run unchanged with no GPU. Like the real
// one:
//
// - Its tensors are in the driver's memory, which the host cannot touch.
// - Its allocator cuts blocks from larger cuMemAlloc segments, reuses a block
//   as soon as it is freed, and frees segments only in emptyCache. With
//   expandable_segments, a segment is exportable virtual memory, in mappings of
//   2 MiB for small blocks and 20 MiB for large ones.
// - Each thread has a current stream. New streams are non-blocking.
// - An operator refuses a mix of CPU and GPU tensors.
//
// Unlike the real one, it runs each operator on the CPU, over copies, and waits
// for the current stream. It has no backward pass and no events.

#ifndef TINE_TESTS_TORCH_FAKE_CUDA_BACKEND_H_
#define TINE_TESTS_TORCH_FAKE_CUDA_BACKEND_H_

#include <cuda.h>

#include "c10/core/Device.h"

namespace tine::fake_torch {

// Throws a c10::Error unless the driver's call succeeded.
void Check(CUresult result);

// Makes a GPU's primary context current for as long as it lives.
class ContextScope {
 public:
  explicit ContextScope(c10::DeviceIndex gpu);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();
};

// The calling thread's.
CUstream CurrentStream(c10::DeviceIndex gpu);

}  // namespace tine::fake_torch

#endif  // TINE_TESTS_TORCH_FAKE_CUDA_BACKEND_H_
