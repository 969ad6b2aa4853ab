#include "tine/core/cuda/internal/driver/driver.h"

#include <dlfcn.h>
#include <poll.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <mutex>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr int kSecondsToCount = 120;

constinit Driver table;

struct DriverStart {
  std::mutex mutex;
  std::atomic<bool> succeeded{false};
  // cuInit gives the same answer for the rest of the process's life.
  std::optional<absl::Status> outcome;
};

absl::Status TooOld(std::string_view function) {
  return absl::UnavailableError(
      absl::StrCat("The NVIDIA driver has no ", function,
                   ". Install one for CUDA 12.0 or later"));
}

absl::Status Load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("No NVIDIA driver is installed (", dlerror(), ")"));
  }
  const auto look_up = reinterpret_cast<PFN_cuGetProcAddress_v12000>(
      dlsym(library, "cuGetProcAddress_v2"));
  if (look_up == nullptr) return TooOld("cuGetProcAddress_v2");
  const char* missing = nullptr;
  // A function that is missing gives success and a null pointer.
  const auto find = [&](const char* name, int version) {
    void* function = nullptr;
    if (look_up(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                nullptr) != CUDA_SUCCESS ||
        function == nullptr) {
      missing = name;
    }
    return function;
  };
#define TINE_CUDA_FIND(name, version) \
  table.name =                        \
      reinterpret_cast<decltype(table.name)>(find("cu" #name, version));
  TINE_CUDA_FUNCTIONS(TINE_CUDA_FIND)
#undef TINE_CUDA_FIND
  return missing == nullptr ? absl::OkStatus() : TooOld(missing);
}

std::string NameOf(CUresult result) {
  const char* name = nullptr;
  if (table.GetErrorName(result, &name) == CUDA_SUCCESS) return name;
  return absl::StrCat("CUDA error ", static_cast<int>(result));
}

// Calls cuInit. `forked` is whether the process on whose behalf it is called
// came from a fork.
absl::Status Initialize(bool forked) {
  const CUresult result = table.Init(0);
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  // Another library started CUDA, and then someone other than tine forked.
  if (result == CUDA_ERROR_NOT_INITIALIZED && forked) return BadForkError();
  if (result == CUDA_ERROR_NO_DEVICE) {
    return absl::UnavailableError(
        "No GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  return absl::UnavailableError(absl::StrCat(
      "Cannot start CUDA: ", NameOf(result), ". Check nvidia-smi"));
}

absl::Status Start() {
  TINE_RETURN_IF_ERROR(Load());
  // Set before cuInit, since a child that another thread forks during cuInit
  // cannot use CUDA either.
  SetCudaIsLive(true);
  absl::Status status = Initialize(ForkGeneration() != 0);
  if (absl::IsFailedPrecondition(status)) {
    SetInBadFork();
  } else if (!status.ok()) {
    SetCudaIsLive(false);
  }
  return status;
}

// What the counting child sends back. It fits one atomic write to a pipe.
struct CountReport {
  int count = 0;
  absl::StatusCode code = absl::StatusCode::kOk;
  char message[504] = {};
};

[[noreturn]] void CountAndReport(int fd, bool forked) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  CountReport report;
  absl::Status status = Load();
  if (status.ok()) status = Initialize(forked);
  if (status.ok()) {
    status = CudaStatus(table.DeviceGetCount(&report.count), "count GPUs");
  }
  report.code = status.code();
  status.message().copy(report.message, sizeof report.message - 1);
  // It stays until it is killed, so that its pid cannot pass to another first.
  while (write(fd, &report, sizeof report) > 0) pause();
  _exit(1);
}

// Waits until the counting child has written to `pipe` or ended, and continues
// it if it is stopped. Kills it, and returns false, if it takes too long.
bool AwaitCount(pid_t pid, int pipe) {
  for (int tenths = 0; tenths < 10 * kSecondsToCount; ++tenths) {
    pollfd report{.fd = pipe, .events = POLLIN, .revents = 0};
    if (RetryOnInterrupt([&] { return poll(&report, 1, 100); }) > 0) {
      return true;
    }
    kill(pid, SIGCONT);
  }
  kill(pid, SIGKILL);
  return false;
}

absl::StatusCode CodeOf(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return absl::StatusCode::kResourceExhausted;
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return absl::StatusCode::kUnavailable;
    case CUDA_ERROR_NOT_SUPPORTED:
      return absl::StatusCode::kUnimplemented;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

bool IsStickyError(CUresult result) {
  // By number, since the headers of CUDA 12.0 lack some. cuda.h says of each
  // that the process or the context cannot go on.
  constexpr int kSticky[] = {226, 700, 702, 710, 714, 715, 716,
                             717, 718, 719, 721, 810, 911};
  return std::ranges::count(kSticky, static_cast<int>(result)) != 0;
}

absl::Status StartDriver() {
  if (InBadFork()) return BadForkError();
  DriverStart& start = PerProcess<DriverStart>();
  if (start.succeeded.load(std::memory_order_acquire)) return absl::OkStatus();
  const std::lock_guard lock(start.mutex);
  if (!start.outcome) start.outcome = Start();
  start.succeeded.store(start.outcome->ok(), std::memory_order_release);
  return *start.outcome;
}

bool DriverHasStarted() {
  return PerProcess<DriverStart>().succeeded.load(std::memory_order_acquire);
}

const Driver& driver() { return table; }

absl::Status CudaStatus(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  return absl::Status(
      CodeOf(result),
      absl::StrCat("Cannot ", action, ": ", NameOf(result),
                   IsStickyError(result)
                       ? ". A kernel failed, and this process cannot use CUDA "
                         "again. Find the fault with compute-sanitizer"
                       : ""));
}

absl::StatusOr<int> CountDevicesInChild() {
  TINE_ASSIGN_OR_RETURN(DescriptorPair pipe, Descriptor::MakePipe());
  const bool forked = ForkGeneration() != 0;
  // The program's handlers must not run in the child.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t pid = Descriptor::ForkSparing({pipe[1].get()});
  if (pid == 0) CountAndReport(pipe[1]->get(), forked);
  const int error = errno;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid < 0) return ErrnoError(error, "fork to count GPUs");
  pipe[1] = nullptr;
  CountReport report;
  ssize_t size = 0;
  // A child that hangs in the driver may outlast SIGKILL, so it is not reaped.
  if (AwaitCount(pid, pipe[0]->get())) {
    size = read(pipe[0]->get(), &report, sizeof report);
    if (size > 0) kill(pid, SIGKILL);
    RetryOnInterrupt([&] { return waitpid(pid, nullptr, 0); });
  }
  if (size != sizeof report) {
    return absl::UnavailableError(
        "The NVIDIA driver crashed or hung as it started. Check nvidia-smi");
  }
  if (report.code == absl::StatusCode::kOk) return report.count;
  return absl::Status(report.code, report.message);
}

}  // namespace tine::internal
