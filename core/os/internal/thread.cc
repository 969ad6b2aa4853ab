#include "tine/core/os/internal/thread.h"

#include <pthread.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <memory>
#include <utility>

#include "absl/base/config.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

struct ServiceThreads {
  std::atomic<int> count{0};
};

#ifdef ABSL_HAVE_THREAD_SANITIZER
constexpr int kSanitizerThreads = 1;
#else
constexpr int kSanitizerThreads = 0;
#endif

void* RunBody(void* argument) {
  const std::unique_ptr<absl::AnyInvocable<void()>> body(
      static_cast<absl::AnyInvocable<void()>*>(argument));
  (*body)();
  --PerProcess<ServiceThreads>().count;
  return nullptr;
}

}  // namespace

absl::Status StartServiceThread(const char* name,
                                absl::AnyInvocable<void()> body) {
  // Made first, so that nothing throws once the thread runs.
  ServiceThreads& threads = PerProcess<ServiceThreads>();
  auto* owned = new absl::AnyInvocable<void()>(std::move(body));
  // The new thread inherits this signal mask. Faults are left unblocked, so
  // that crash handlers still run.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_t thread;
  const int error = pthread_create(&thread, nullptr, &RunBody, owned);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) {
    delete owned;
    return absl::ResourceExhaustedError(
        "Cannot start a thread. Raise `ulimit -u` or the cgroup's pids.max");
  }
  // This opens and writes a file.
  const DeferCancellation defer;
  pthread_setname_np(thread, name);
  pthread_detach(thread);
  ++threads.count;
  return absl::OkStatus();
}

int ForeignThreadCount() {
  // The folder has a link for each thread, besides "." and "..".
  struct stat tasks{};
  if (stat("/proc/self/task", &tasks) != 0) return 0;
  const int others = static_cast<int>(tasks.st_nlink) - 3;
  if (others <= 0) return 0;
  return std::max(
      0, others - kSanitizerThreads - PerProcess<ServiceThreads>().count);
}

}  // namespace tine::internal
