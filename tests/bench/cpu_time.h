// CPU time, for the jobs that are not timed by the clock on the wall.

#ifndef TINE_TESTS_BENCH_CPU_TIME_H_
#define TINE_TESTS_BENCH_CPU_TIME_H_

#include <sys/types.h>

#include <ctime>
#include <vector>

#include "tine/tests/bench/job.h"

namespace tine::bench {

inline double Microseconds(clockid_t clock) {
  timespec now{};
  Check(clock_gettime(clock, &now) == 0, "read a clock");
  return 1e6 * static_cast<double>(now.tv_sec) +
         1e-3 * static_cast<double>(now.tv_nsec);
}

// What all the threads of these processes have used so far.
inline double CpuMicroseconds(const std::vector<pid_t>& pids) {
  double total = 0;
  for (const pid_t pid : pids) {
    clockid_t clock = 0;
    Check(clock_getcpuclockid(pid, &clock) == 0, "find a CPU clock");
    total += Microseconds(clock);
  }
  return total;
}

}  // namespace tine::bench

#endif  // TINE_TESTS_BENCH_CPU_TIME_H_
