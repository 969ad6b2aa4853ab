// What the probes in assumptions.cc stand on: the driver as any program gets
// it, with none of tine's code, and a second process to share a GPU with.

#ifndef TINE_TESTS_GPU_ASSUMPTIONS_HARNESS_H_
#define TINE_TESTS_GPU_ASSUMPTIONS_HARNESS_H_

#include <cuda.h>
#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace tine::assumptions {

// Throws if there is no driver, or it lacks that function.
void* Symbol(const char* name);
// Two steps, so that cuda.h's macros add the name's _v2.
#define CU(function) TINE_CU_(function)
#define TINE_CU_(function)                 \
  reinterpret_cast<decltype(&(function))>( \
      ::tine::assumptions::Symbol(#function))

std::string NameOf(CUresult result);
// For a step that is not the one under test. Throws if it fails.
#define MUST(function, ...) \
  ::tine::assumptions::Must(CU(function)(__VA_ARGS__), #function)
void Must(CUresult result, const char* step);

// Starts CUDA, makes the first GPU's context current, and loads the kernels.
void StartGpu();
// Queues a kernel that waits for `delay`, and then fills `count` int32s.
void QueueFill(CUstream stream, CUdeviceptr to, uint64_t count, int32_t value,
               std::chrono::milliseconds delay = {});
void QueueTrap();
// The int32 at `from`, after the default stream's work.
int32_t Read(CUdeviceptr from);

// A process forked from the probe's. Make it before StartGpu. It is killed when
// this is destroyed.
class Partner {
 public:
  // `body` gets the way back to the probe's process.
  explicit Partner(const std::function<void(Partner&)>& body);
  Partner(const Partner&) = delete;
  Partner& operator=(const Partner&) = delete;
  ~Partner();

  template <typename T>
  void Send(const T& value, int fd = -1) {
    SendBytes(&value, sizeof value, fd);
  }
  // Throws if the other process has ended.
  template <typename T>
  T Receive(int* fd = nullptr) {
    T value{};
    ReceiveBytes(&value, sizeof value, fd);
    return value;
  }
  // Returns when the kernel has closed its socket, as it would end a lease.
  void Kill();

 private:
  void SendBytes(const void* data, size_t size, int fd) const;
  void ReceiveBytes(void* data, size_t size, int* fd) const;

  pid_t pid_ = 0;
  int socket_ = -1;
};

struct Finding {
  bool holds;
  // What the driver did.
  std::string seen;
};

struct Assumption {
  const char* text;
  Finding (*probe)();
};

// Runs each probe in a process of its own, with a time limit, and prints what
// it found. With numbers in `arguments`, only those. Returns main's exit
// status.
int TryAll(std::span<const Assumption> assumptions,
           std::span<char* const> arguments);

}  // namespace tine::assumptions

#endif  // TINE_TESTS_GPU_ASSUMPTIONS_HARNESS_H_
