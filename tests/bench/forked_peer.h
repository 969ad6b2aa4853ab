// Child processes for the jobs that do without tine.

#ifndef TINE_TESTS_BENCH_FORKED_PEER_H_
#define TINE_TESTS_BENCH_FORKED_PEER_H_

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tine/tests/bench/job.h"

namespace tine::bench {

inline void Reap(pid_t pid) {
  int status = -1;
  Check(pid > 0 && waitpid(pid, &status, 0) == pid && status == 0, "waitpid");
}

// A child that runs `body`, and dies with its parent. The destructor waits for
// it to succeed.
class ForkedPeer {
 public:
  template <typename Body>
  explicit ForkedPeer(const Body& body) {
    const pid_t parent = getpid();
    pid_ = fork();
    Check(pid_ >= 0, "fork");
    if (pid_ != 0) return;
    Check(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent,
          "prctl");
    body();
    _exit(0);
  }
  ForkedPeer(const ForkedPeer&) = delete;
  ForkedPeer& operator=(const ForkedPeer&) = delete;
  ~ForkedPeer() {
    const Watchdog watchdog;
    Reap(pid_);
  }

 private:
  pid_t pid_;
};

}  // namespace tine::bench

#endif  // TINE_TESTS_BENCH_FORKED_PEER_H_
