// Runs another process one step at a time, by ptrace, so that a test can freeze
// it anywhere in a protocol.

#ifndef TINE_TESTS_SUPPORT_STEPPER_H_
#define TINE_TESTS_SUPPORT_STEPPER_H_

#include <sys/types.h>

#include <cstddef>
#include <span>

#include "absl/functional/function_ref.h"

namespace tine::test {

// Use it from one thread.
class Stepper {
 public:
  // `pid` is stopped, and `shared` is memory that it shares with this process.
  Stepper(pid_t pid, std::span<const std::byte> shared)
      : pid_(pid), shared_(shared) {}

  // If ptrace is not allowed, it skips the test and returns false.
  bool AttachOrSkip() const;
  // Runs to the next entry into a system call, or exit from one.
  void NextSystemCall() const;
  // Runs until just after a change to the shared memory, or just before an
  // atomic instruction or a system call.
  void NextStep() const;
  // Leaves the process stopped where it is, as by a signal.
  void Detach() const;

 private:
  pid_t pid_;
  std::span<const std::byte> shared_;
};

// Calls `attempt` for 0 steps, 1 step and so on, until it returns false to say
// that its victim was done by then. It does so twice: to kill the victim where
// it stands, and to let it go on.
void ForEachStep(absl::FunctionRef<bool(bool kills, int steps)> attempt);

}  // namespace tine::test

#endif  // TINE_TESTS_SUPPORT_STEPPER_H_
