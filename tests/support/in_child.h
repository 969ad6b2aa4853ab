// Runs part of a test in a plain forked child. It is for the tests of the
// compute threads, which do not call tine::Init.

#ifndef TINE_TESTS_SUPPORT_IN_CHILD_H_
#define TINE_TESTS_SUPPORT_IN_CHILD_H_

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "gtest/gtest.h"

namespace tine::test {

// Runs `body` after a plain fork, with that many threads and a deadline.
inline void InChild(const char* threads, const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t pid = fork();
  ASSERT_GE(pid, 0);
  if (pid == 0) {
    alarm(50);
    setenv("TINE_NUM_THREADS", threads, 1);
    body();
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(pid, &status, 0), pid);
  EXPECT_EQ(status, 0);
}

}  // namespace tine::test

#endif  // TINE_TESTS_SUPPORT_IN_CHILD_H_
