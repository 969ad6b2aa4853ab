// The scheduler's job file: JSON Lines, with one job on each line.

#ifndef TINE_EXAMPLES_DEMOS_SCHEDULER_JOBS_H_
#define TINE_EXAMPLES_DEMOS_SCHEDULER_JOBS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace scheduler {

struct Job {
  size_t line = 0;
  std::string name = {};
  std::vector<std::string> command = {};
  int cpus = 1;
  int gpus = 0;
  // Of each attempt.
  absl::Duration timeout = absl::InfiniteDuration();
  int retries = 0;
  std::string directory = {};
  std::map<std::string, std::string> environment = {};
  // In bytes; 0 for the scheduler's default.
  uint64_t memory_limit = 0;
};

// All of the jobs, or the first mistake with its line.
absl::StatusOr<std::vector<Job>> ReadJobs(const std::string& path);

// One line that ReadJobs reads as this job, in printable ASCII.
std::string ToJson(const Job& job);

}  // namespace scheduler

#endif  // TINE_EXAMPLES_DEMOS_SCHEDULER_JOBS_H_
