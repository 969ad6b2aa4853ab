// A mark in shared memory that a thread holds, and that the kernel takes away
// if the thread dies. So other processes can tell that the holder is alive
// without a system call.

#ifndef TINE_LAUNCHER_GROUP_INTERNAL_PRESENCE_H_
#define TINE_LAUNCHER_GROUP_INTERNAL_PRESENCE_H_

#include <pthread.h>

namespace tine::internal {

// Starts as zeros, which are not held.
class Presence {
 public:
  // Holds `presence` for as long as it lives, unless that is null or another
  // thread holds it. Does not block.
  class Hold {
   public:
    explicit Hold(Presence* presence);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

   private:
    Presence* held_ = nullptr;
  };

  // Call it once. It may be held only if this returns true.
  bool SetUp();

  // Whether a thread that is alive, if perhaps stopped, holds it.
  bool held();

 private:
  pthread_mutex_t mutex_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_GROUP_INTERNAL_PRESENCE_H_
