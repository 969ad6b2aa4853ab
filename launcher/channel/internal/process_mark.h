// A word of shared memory that says which process is in the middle of
// something. No one waits for it for long, so it is no lock: whoever finds it
// taken goes another way. A dead process's mark counts as free.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_PROCESS_MARK_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_PROCESS_MARK_H_

#include <atomic>
#include <cstdint>

namespace tine::internal {

// The calling process's pid and PID namespace.
uint64_t OwnProcessName();

// Starts as zeros. `name` is always OwnProcessName().
class ProcessMark {
 public:
  bool TryTake(uint64_t name) {
    uint64_t free = 0;
    return holder_.compare_exchange_strong(free, name);
  }
  void Release() { holder_.store(0, std::memory_order_release); }

  // Frees the mark if its holder is known to be dead, which takes a system
  // call. Returns whether it is free.
  bool FreeIfDead(uint64_t name);

 private:
  std::atomic<uint64_t> holder_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_PROCESS_MARK_H_
