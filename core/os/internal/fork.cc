#include "tine/core/os/internal/fork.h"

#include <pthread.h>

#include <mutex>
#include <vector>

namespace tine::internal {
namespace {

constinit std::mutex fork_mutex;
constinit thread_local int depth = 0;
constinit thread_local int cancel_state = PTHREAD_CANCEL_ENABLE;
constinit std::atomic<uint32_t> generation{0};

struct ChildHandlers {
  std::vector<void (*)()> list;
};

void Lock() {
  if (depth++ > 0) return;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  fork_mutex.lock();
}

void Unlock() {
  if (--depth > 0) return;
  fork_mutex.unlock();
  pthread_setcancelstate(cancel_state, nullptr);
}

void EnterChild() {
  generation.fetch_add(1, std::memory_order_relaxed);
  const ForkGuard guard;
  for (void (*handler)() : Inherited<ChildHandlers>(guard).list) handler();
  Unlock();
}

// Before other static initializers, which may make tensors or fork.
[[gnu::constructor(101)]] void Install() {
  // Made now, so that a new child need not allocate it.
  Inherited<ChildHandlers>(ForkGuard());
  pthread_atfork(&Lock, &Unlock, &EnterChild);
}

}  // namespace

ForkGuard::ForkGuard() { Lock(); }
ForkGuard::~ForkGuard() { Unlock(); }

uint32_t ForkGeneration() { return generation.load(std::memory_order_relaxed); }

void AfterForkInChild(void (*handler)()) {
  const ForkGuard guard;
  Inherited<ChildHandlers>(guard).list.push_back(handler);
}

}  // namespace tine::internal
