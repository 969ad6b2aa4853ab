// A libcuda.so.1 for machines with no GPU. It is worth having only because it
// fails wherever the real one fails or is undefined:
//
// - After cuInit and a fork, every call in the child gives error 3.
// - Device pointers fault on the host, and differ between processes.
// - Queued work runs only when something waits for it, or some milliseconds
//   after a write to host memory is queued behind it.
// - A fill of another process's memory goes on after its process is killed.
// - The default stream does not wait for a stream that was destroyed.
// - A graph capture is broken by the calls that CUDA forbids during one.
// - New memory is not zero: all of it up to 2 MiB, and the ends of any more.
// - Small allocations share 2 MiB.
// - A legacy handle cannot be opened by its exporter or exported again, and its
//   memory is gone once freed, or once the exporter has died. Freeing it while
//   another process has it open, which cuda.h calls undefined, is counted as a
//   call of "FreedWhileOpen".
// - Virtual memory can be exported only as it was requested, and only by its
//   maker. The range of a pointer to it is the whole reservation.
// - Read-only or overlapping host memory cannot be pinned.
// - An interprocess event leaves a file named cuda.shm.* behind.
// - Memory is finite, over all processes; a kernel's error is sticky.
//
// It has two GPUs and obeys CUDA_VISIBLE_DEVICES. Other variables:
//
//   TINE_FAKE_CUDA_DIR        The folder that stands for the machine's GPUs. By
//                             default, one under TEST_TMPDIR or TMPDIR.
//   TINE_FAKE_CUDA_NO_VMM     If set, the GPUs lack the virtual memory API.
//   TINE_FAKE_CUDA_NO_WRITES  If set, streams cannot write to host memory.
//   TINE_FAKE_CUDA_TRACE      A file that gets a line "EVENT PID GPU BYTES" for
//                             each `context`, `allocate` and `launch`.
//
// This header is for what extends it: kernels, and fakes of other libraries.

#ifndef TINE_TESTS_FAKE_CUDA_FAKE_CUDA_H_
#define TINE_TESTS_FAKE_CUDA_FAKE_CUDA_H_

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace tine::fake_cuda {

// Stands for a GPU's work. An error spoils the process, as a kernel's does.
using Work = std::function<CUresult()>;

// Queues `work` on a stream of the current context.
CUresult Enqueue(CUstream stream, Work work);

// Only inside Work: where the host can reach that device memory. Null unless
// all of it is live and on the stream's GPU; return CUDA_ERROR_ILLEGAL_ADDRESS
// then.
void* Translate(CUdeviceptr pointer, size_t size);

template <typename T>
T* Translate(T* pointer, size_t count) {
  return static_cast<T*>(
      Translate(reinterpret_cast<CUdeviceptr>(pointer), count * sizeof(T)));
}

// For a kernel that fills device memory. If this process is killed while the
// result lives, the fill runs all the same.
std::shared_ptr<void> FillEvenIfKilled(int32_t* to, size_t count,
                                       int32_t value);

struct Launch {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  // cuLaunchKernel's, and gone when it returns.
  void** parameters;

  template <typename T>
  T parameter(size_t index) const {
    return *static_cast<const T*>(parameters[index]);
  }
};

// Runs inside cuLaunchKernel: copies the parameters and returns the work.
using Kernel = Work (*)(const Launch& launch);

// Makes cuLibraryGetKernel find `name`, in any library. For an initializer:
//
//   const bool kRegistered = RegisterKernel("scale", &Scale);
bool RegisterKernel(const std::string& name, Kernel kernel);

}  // namespace tine::fake_cuda

// How often this process has called a driver function, such as "cuMemMap".
// For "", how often the calling thread has called any.
// Tests find it with dlsym, which also tells them that the driver is the fake.
extern "C" int TineFakeCudaCalls(const char* function);

// Has the next call of `function` run `hook` first, holding no lock. A hook
// that blocks stands for a call that waits.
extern "C" void TineFakeCudaBefore(const char* function, void (*hook)());

#endif  // TINE_TESTS_FAKE_CUDA_FAKE_CUDA_H_
