// What the libtorch adapter asks of libtorch's CUDA backend. It goes through
// c10's interfaces for any device, so the adapter needs no CUDA header and
// links with a libtorch that has no such backend. These throw what libtorch
// throws.

#ifndef TINE_SERIALIZATION_ADAPTERS_INTERNAL_TORCH_CUDA_H_
#define TINE_SERIALIZATION_ADAPTERS_INTERNAL_TORCH_CUDA_H_

#include "absl/status/status.h"

namespace tine::internal::torch_cuda {

// Starts the backend, as libtorch does before it allocates. A view of tine's
// memory would otherwise reach kernels whose allocator is not set up. Call the
// functions below only after this has succeeded.
//
// kUnimplemented: this libtorch has no CUDA, or is older than 2.11.
absl::Status Start();

// Makes tine's current stream on `gpu` wait for the work that is on libtorch's.
// Returns false if they are one stream, which has nothing to wait for.
bool FollowTorchStream(int gpu);

// Makes each of those two streams wait for the work that is on the other.
void JoinStreams(int gpu);

// Gives the driver the memory that libtorch's allocator keeps for reuse.
void EmptyCache();

}  // namespace tine::internal::torch_cuda

#endif  // TINE_SERIALIZATION_ADAPTERS_INTERNAL_TORCH_CUDA_H_
