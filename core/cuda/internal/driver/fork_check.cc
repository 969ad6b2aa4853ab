#include "tine/core/cuda/internal/driver/fork_check.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/devices.h"
#include "tine/core/os/internal/fork.h"

namespace tine {
namespace internal {
namespace {

using CountFunction = int (*)(int*);

constexpr int64_t kNever = -1;
constexpr int64_t kSomeAncestor = -2;

// The fork generation in which CUDA started. It is kept here because asking the
// driver from a fork handler could deadlock with cuInit, which may itself fork.
constinit std::atomic<int64_t> started_in{kNever};

constinit std::atomic<CountFunction> count_devices{nullptr};
// The loader's count of loaded libraries at the last search that found no
// driver. The search is repeated only when that count changes.
constinit std::atomic<uint64_t> loads_searched{0};

// dlopen with RTLD_NOLOAD searches the disk for a library that is absent, which
// would slow every fork. The loader's list tells sooner.
CountFunction FindLoadedDriver() {
  if (const CountFunction known = count_devices.load()) return known;
  struct Search {
    uint64_t loads = 0;
    std::string path;
  } search;
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* data) {
        auto& found = *static_cast<Search*>(data);
        found.loads = module->dlpi_adds;
        if (found.loads == loads_searched.load()) return 1;
        const std::string_view path = module->dlpi_name;
        if (!path.substr(path.rfind('/') + 1).starts_with("libcuda.so")) {
          return 0;
        }
        found.path = path;
        return 1;
      },
      &search);
  if (search.path.empty()) {
    loads_searched.store(search.loads, std::memory_order_relaxed);
    return nullptr;
  }
  // The library is never closed, so that the function pointer stays valid.
  void* library = dlopen(search.path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  count_devices.store(
      reinterpret_cast<CountFunction>(dlsym(library, "cuDeviceGetCount")));
  return count_devices.load();
}

}  // namespace

bool CudaIsLive() {
  if (const int64_t generation = started_in.load(); generation != kNever) {
    return generation == ForkGeneration();
  }
  // cuDeviceGetCount fails until cuInit has been called, and starts nothing.
  const CountFunction count = FindLoadedDriver();
  int ignored = 0;
  if (count == nullptr || count(&ignored) != 0) return false;
  SetCudaIsLive(true);
  return true;
}

bool InBadFork() {
  const int64_t generation = started_in.load();
  return generation != kNever && generation != ForkGeneration();
}

absl::Status BadForkError() {
  return absl::FailedPreconditionError(
      "CUDA cannot be used in this process, which was forked after CUDA had "
      "started in its parent. Launch it by spawn or forkserver "
      "(StartMethod::kSpawn or kForkServer)");
}

absl::Status CheckForkKeepsCuda(const char* need) {
  if (!cuda::IsInitialized()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "The child ", need,
      ", but CUDA has already started in this process, perhaps through "
      "another library, and does not survive a fork. Launch it by spawn or "
      "forkserver (StartMethod::kSpawn or kForkServer)"));
}

void SetCudaIsLive(bool live) {
  started_in.store(live ? int64_t{ForkGeneration()} : kNever);
}

void SetInBadFork() { started_in.store(kSomeAncestor); }

}  // namespace internal

bool cuda::IsInitialized() {
  return internal::CudaIsLive() || internal::InBadFork();
}

}  // namespace tine
