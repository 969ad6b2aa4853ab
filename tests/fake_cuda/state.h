// What the fake driver's files share.

#ifndef TINE_TESTS_FAKE_CUDA_STATE_H_
#define TINE_TESTS_FAKE_CUDA_STATE_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>

// A GPU's primary context.
struct CUctx_st {
  int gpu = 0;  // The physical one.
  int ordinal = 0;
  bool active = false;
};

namespace tine::fake_cuda {

// The process's one T. Never destroyed, as a thread may use it during exit.
template <typename T>
T& The() {
  static T* const instance = new T();
  return *instance;
}

enum class Needs {
  kInit,
  // And no sticky error.
  kHealth,
  // And a current context.
  kContext,
};

// Holds the driver's one lock, if the call may go ahead.
class Call {
 public:
  Call(const char* function, Needs needs);
  CUresult result() const { return result_; }

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  CUresult result_ = CUDA_SUCCESS;
};

#define FAKE_CALL(needs)                                               \
  const ::tine::fake_cuda::Call call(__func__,                         \
                                     ::tine::fake_cuda::Needs::needs); \
  if (call.result() != CUDA_SUCCESS) return call.result()

// For a call that a graph capture in global mode forbids, on any thread that
// has not left that mode.
#define FAKE_UNSAFE_CALL(needs)                                    \
  FAKE_CALL(needs);                                                \
  if (const CUresult refusal = ::tine::fake_cuda::CheckCaptures()) \
  return refusal

bool Offer(const char* name, int version, void* function);

// Lets cuGetProcAddress find a function, at the version of its typedef only.
#define FAKE_OFFER(name, version)                              \
  static const bool kOffered##name = ::tine::fake_cuda::Offer( \
      #name, version,                                          \
      reinterpret_cast<void*>(static_cast<PFN_##name##_v##version>(&(name))))

// All of these need a Call.

CUcontext CurrentContext();
// Null if this process cannot see it.
CUcontext ContextOfOrdinal(int ordinal);
CUcontext ContextOfGpu(int gpu);
bool HasVirtualMemory();

CUresult StickyError();
void Spoil(CUresult error);

// The context of the work that is running.
CUcontext RunningContext();
CUresult Finish(CUstream stream);
CUresult FinishContext(CUcontext context);
// Invalidates each capture that forbids this thread an unsafe call.
CUresult CheckCaptures();
// Starts the thread that runs what other processes can see.
void StartBackgroundWork();

// The folder that the processes of this fake machine share, and a name for a
// new file in it, of at most 40 characters.
const std::string& MachineFolder();
std::string NewFileName(const std::string& prefix);
// Its maker keeps a lock on each file, which lasts while that opening is mapped
// or has a descriptor in any process.
int CreateHeldFile(const std::string& name, size_t size);
int OpenFile(const std::string& name);
bool IsHeld(const std::string& name);
// Null if that fails, as it does for an `fd` of -1.
std::shared_ptr<std::byte> MapFile(int fd, size_t size);

// Adds a line to TINE_FAKE_CUDA_TRACE, if that is set.
void Trace(const char* event, int gpu, size_t bytes = 0);

}  // namespace tine::fake_cuda

#endif  // TINE_TESTS_FAKE_CUDA_STATE_H_
