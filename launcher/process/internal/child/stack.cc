#include "tine/launcher/process/internal/child/stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "absl/base/config.h"

namespace tine::internal {
namespace {

// Sanitizers must know the stack that a thread is on.
#if defined(ABSL_HAVE_ADDRESS_SANITIZER) || defined(ABSL_HAVE_THREAD_SANITIZER)
constexpr bool kCanSwitchStacks = false;
#else
constexpr bool kCanSwitchStacks = true;
#endif

constexpr size_t kSizeIfUnlimited = size_t{64} << 20;
constexpr size_t kGuardSize = size_t{1} << 20;

}  // namespace

size_t StackSizeIfShort() {
  if (!kCanSwitchStacks || syscall(SYS_gettid) == getpid()) return 0;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  size_t own = 0;
  pthread_attr_getstacksize(&attributes, &own);
  pthread_attr_destroy(&attributes);
  rlimit limit{};
  getrlimit(RLIMIT_STACK, &limit);
  const size_t wanted =
      limit.rlim_cur == RLIM_INFINITY ? kSizeIfUnlimited : limit.rlim_cur;
  return own < wanted ? wanted : 0;
}

void RunOnNewStack(size_t size, absl::FunctionRef<void()> body) {
  void* stack =
      mmap(nullptr, kGuardSize + size, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) return;
  mprotect(stack, kGuardSize, PROT_NONE);
  // makecontext can pass only ints.
  static constinit const absl::FunctionRef<void()>* pending = nullptr;
  pending = &body;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {
      .ss_sp = stack, .ss_flags = 0, .ss_size = kGuardSize + size};
  context.uc_link = nullptr;
  makecontext(&context, [] { (*pending)(); }, 0);
  setcontext(&context);
  pending = nullptr;
}

}  // namespace tine::internal
