// Keeps tine's global state valid across any fork(), tine's own or the user's.
//
// Such state is of two kinds. `Inherited` state is used only under ForkGuard,
// so a child never sees it half changed. `PerProcess` state has locks of its
// own, so a child abandons it and makes a new copy.

#ifndef TINE_CORE_OS_INTERNAL_FORK_H_
#define TINE_CORE_OS_INTERNAL_FORK_H_

#include <atomic>
#include <cstdint>

namespace tine::internal {

// Holds the fork lock, which every fork() also takes, so that no thread can
// fork while the guard lives. A thread may nest guards. While holding one, take
// no other lock, call no user code and do not block. The thread cannot be
// cancelled meanwhile.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

// How many forks lie between the program's start and this process.
uint32_t ForkGeneration();

// Has every later fork call `handler` in the child, with the fork lock held.
void AfterForkInChild(void (*handler)());

// Remembers which process made an object, so that the copy in a forked child
// can tell that it must leave the parent's resources alone.
class Origin {
 public:
  bool inherited() const { return generation_ != ForkGeneration(); }

 private:
  uint32_t generation_ = ForkGeneration();
};

// This process's one T, made on first use and never destroyed. A forked child
// gets a new one: the parent's may be locked, or half changed, by a thread
// that the child does not have. T's constructor runs under ForkGuard.
template <typename T>
T& PerProcess() {
  struct Instance {
    Instance* abandoned;  // Kept reachable for leak checkers.
    Origin origin = {};
    T value = {};
  };
  static constinit std::atomic<Instance*> current{nullptr};
  Instance* instance = current.load(std::memory_order_acquire);
  if (instance == nullptr || instance->origin.inherited()) {
    const ForkGuard guard;
    instance = current.load(std::memory_order_relaxed);
    if (instance == nullptr || instance->origin.inherited()) {
      instance = new Instance{instance};
      current.store(instance, std::memory_order_release);
    }
  }
  return instance->value;
}

// The program's one T, which forked children inherit and which is never
// destroyed. It replaces a function's static variable, whose hidden
// initialization lock a fork can copy while another thread holds it.
template <typename T>
T& Inherited(const ForkGuard& /*held*/) {
  static constinit T* instance = nullptr;
  if (instance == nullptr) instance = new T();
  return *instance;
}

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_FORK_H_
