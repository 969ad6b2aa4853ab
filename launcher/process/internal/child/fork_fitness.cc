#include "tine/launcher/process/internal/child/fork_fitness.h"

#include <dirent.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/os/internal/proc_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/thread.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/process/internal/surroundings/thread_counts.h"

namespace tine::internal {
namespace {

// jemalloc, which Arrow links, starts this thread before main. Its fork
// handlers take the thread's locks, and have a child go on without it.
constexpr std::string_view kJemallocThread = "jemalloc_bg_thd";

// The kernel keeps this many bytes of a thread's name.
constexpr size_t kLongestName = 15;

// The names of all threads but the caller, which is the main thread.
std::vector<std::string> OtherThreadNames() {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/task"),
                                                   &closedir);
  if (folder == nullptr) return names;
  while (const dirent* entry = readdir(folder.get())) {
    const auto id = std::strtol(entry->d_name, nullptr, 10);
    if (id == 0 || id == getpid()) continue;
    std::string name =
        ReadProcFile(absl::StrCat("/proc/self/task/", id, "/comm"));
    if (name.empty()) continue;  // The thread has ended.
    name.pop_back();             // The line break.
    names.push_back(std::move(name));
  }
  return names;
}

// kFailedPrecondition, naming the threads, if any is not safe to fork beside.
absl::Status CheckThreads(const std::vector<std::string>& safe_threads) {
  const int foreign = ForeignThreadCount();
  if (foreign == 0) return absl::OkStatus();
  std::vector<std::string> names = OtherThreadNames();
  const auto safe =
      static_cast<int>(std::erase_if(names, [&](const std::string& name) {
        return name == kJemallocThread ||
               std::ranges::any_of(safe_threads, [&](std::string_view each) {
                 return each.substr(0, kLongestName) == name;
               });
      }));
  if (safe >= foreign) return absl::OkStatus();
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return absl::FailedPreconditionError(absl::StrCat(
      "The forkserver has ", foreign - safe,
      " other threads, which its children would lack; those running are named ",
      Printable(absl::StrJoin(names, ", ")),
      ". Start threads after tine::Init and outside the preload function, use "
      "spawn, or name those that are safe in `fork_safe_threads`"));
}

}  // namespace

absl::Status CheckFitToFork(const std::vector<std::string>& safe_threads,
                            absl::Duration wait) {
  if (CudaIsLive()) {
    return absl::FailedPreconditionError(
        "CUDA has started in the forkserver, so none of its children could use "
        "it. Start CUDA after tine::Init and outside the preload function, or "
        "use spawn");
  }
  EndOpenMp();
  PauseOpenBlas();
  // A thread takes a moment to end once it is told to, or to name itself.
  const Deadline give_up = DeadlineAfter(wait);
  while (true) {
    absl::Status status = CheckThreads(safe_threads);
    if (status.ok() || Clock::now() >= give_up) return status;
    poll(nullptr, 0, 1);
  }
}

}  // namespace tine::internal
