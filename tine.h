// All of tine, but for its kernels, its adapters and the batch runner.
//
//   int Square(int x) { return x * x; }
//
//   int main(int argc, char** argv) {
//     tine::Init(argc, argv);
//     auto child = tine::Launch(tine::Context(), &Square, 7);
//     absl::StatusOr<int> result = child->Join();
//   }
//
// In every header, unless a comment says otherwise:
// - A call does not block. Free functions and const methods are thread-safe.
// - TINE_ARGUMENTS in a declaration stands for the arguments of the function
//   that is passed before it, with that function's own parameter types.
//   ResultOf<Function> is its result without the StatusOr, and Outcome<T> is a
//   StatusOr<T>, or a Status for void.
// - Protected members, macros other than those of status_macros.h, and whatever
//   is in a namespace or folder called `internal` are not for you and may
//   change.

#ifndef TINE_TINE_H_
#define TINE_TINE_H_

// IWYU pragma: begin_exports
#include "tine/core/cuda/devices.h"
#include "tine/core/cuda/stream.h"
#include "tine/core/memory/idle_memory.h"
#include "tine/core/os/cpus.h"
#include "tine/core/os/fd.h"
#include "tine/core/os/status_macros.h"
#include "tine/core/tensor/cpu_ipc.h"
#include "tine/core/tensor/cuda_ipc.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/channel/channel.h"
#include "tine/launcher/group/barrier.h"
#include "tine/launcher/group/event.h"
#include "tine/launcher/group/group.h"
#include "tine/launcher/group/mutex.h"
#include "tine/launcher/group/semaphore.h"
#include "tine/launcher/loader/loader.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/byte_size.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/failure.h"
#include "tine/launcher/process/fork_server.h"
#include "tine/launcher/process/init.h"
#include "tine/launcher/process/process.h"
#include "tine/launcher/process/seed.h"
#include "tine/launcher/process/stop.h"
#include "tine/serialization/codec.h"
#include "tine/serialization/formats/npy.h"
#include "tine/serialization/formats/safetensors.h"
#include "tine/serialization/serialize.h"
#include "tine/serialization/share.h"
// IWYU pragma: end_exports

#endif  // TINE_TINE_H_
