// Tools for tests that kill, confine or watch whole processes.

#ifndef TINE_TESTS_LAUNCHER_PROCESS_HARNESS_H_
#define TINE_TESTS_LAUNCHER_PROCESS_HARNESS_H_

#include <sys/resource.h>
#include <sys/types.h>

#include <vector>

#include "absl/functional/function_ref.h"
#include "tine/tests/support/board.h"  // IWYU pragma: export

namespace tine::test {

// Runs part of a test in a forked process, which it may change for good. Its
// failures and its GTEST_SKIP count for the test.
void Isolated(absl::FunctionRef<void()> body);

// Makes pidfds and close_range fail, in this process and its descendants.
bool ImitateOldKernel();

// Has execve block in the processes that this thread starts from now on. The
// descriptor is readable while one is blocked, and closing it fails the call
// with ENOSYS. It is -1 if the kernel does not allow this.
int HoldUpExec();

// Makes the limits that bind an ordinary user bind root too, in this thread.
void GiveUpCapabilities();

void SetSoftLimit(int resource, rlim_t value);
std::vector<int> OwnCpus();
bool Ends(pid_t pid);
bool IsReadable(int fd, int timeout_ms = 0);

}  // namespace tine::test

#endif  // TINE_TESTS_LAUNCHER_PROCESS_HARNESS_H_
