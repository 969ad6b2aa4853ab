#include "tine/tests/support/stepper.h"

#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdint>
#include <string>
#include <string_view>

#include "gtest/gtest.h"
#include "tine/tests/support/support.h"

namespace tine::test {
namespace {

void SkipForPtrace() { GTEST_SKIP() << "ptrace is not allowed here"; }

void AwaitTrap(pid_t pid) {
  int status = 0;
  ASSERT_EQ(waitpid(pid, &status, __WALL), pid);
  ASSERT_TRUE(WIFSTOPPED(status));
}

void Resume(pid_t pid, __ptrace_request how) {
  ASSERT_EQ(ptrace(how, pid, 0, 0), 0);
  AwaitTrap(pid);
}

bool IsAtAtomicOrSystemCall([[maybe_unused]] pid_t pid) {
#ifdef __x86_64__
  user_regs_struct registers{};
  ptrace(PTRACE_GETREGS, pid, 0, &registers);
  const int64_t code = ptrace(PTRACE_PEEKTEXT, pid, registers.rip, 0);
  return (code & 0xff) == 0xf0 || (code & 0xffff) == 0x050f;
#else
  return true;
#endif
}

}  // namespace

bool Stepper::AttachOrSkip() const {
  if (ptrace(PTRACE_SEIZE, pid_, 0, 0) != 0) {
    SkipForPtrace();
    return false;
  }
  AwaitTrap(pid_);
  return true;
}

void Stepper::NextSystemCall() const { Resume(pid_, PTRACE_SYSCALL); }

void Stepper::NextStep() const {
  const std::string_view now(reinterpret_cast<const char*>(shared_.data()),
                             shared_.size());
  const std::string before(now);
  // A read of the clock starts again after each tick, so on a busy machine it
  // might never end.
  constexpr int kMostInstructions = 2000;
  for (int i = 0; i < kMostInstructions; ++i) {
    Resume(pid_, PTRACE_SINGLESTEP);
    if (before != now || IsAtAtomicOrSystemCall(pid_)) return;
  }
}

void Stepper::Detach() const {
  kill(pid_, SIGSTOP);
  ASSERT_EQ(ptrace(PTRACE_DETACH, pid_, 0, 0), 0);
  ASSERT_TRUE(Eventually([&] { return IsStopped(pid_); }));
}

void ForEachStep(absl::FunctionRef<bool(bool kills, int steps)> attempt) {
  using testing::Test;
  for (const bool kills : {true, false}) {
    int steps = 0;
    for (; !Test::HasFailure() && !Test::IsSkipped(); ++steps) {
      SCOPED_TRACE(testing::Message()
                   << "Kills " << kills << ", step " << steps);
      if (!attempt(kills, steps)) break;
    }
    if (Test::IsSkipped()) return;
    EXPECT_GT(steps, 3);
  }
}

}  // namespace tine::test
