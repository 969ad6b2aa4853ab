// The scheduler's event loop: one thread, and one call that blocks, poll.

#ifndef TINE_EXAMPLES_DEMOS_SCHEDULER_LOOP_H_
#define TINE_EXAMPLES_DEMOS_SCHEDULER_LOOP_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/examples/demos/scheduler/jobs.h"

namespace scheduler {

enum class Outcome : uint8_t { kNotRun, kOk, kFailed, kTimedOut, kStopped };

struct Result {
  // Of the last attempt.
  Outcome outcome = Outcome::kNotRun;
  std::string detail = {};
  // The end of its output, if it failed or timed out.
  std::string tail = {};
  // Over all attempts.
  int attempts = 0;
  absl::Duration wall_time = absl::ZeroDuration();
  absl::Duration cpu_time = absl::ZeroDuration();
  int64_t peak_memory_bytes = 0;
  std::filesystem::path log = {};
};

struct Settings {
  int cpu_slots = 1;
  // As CUDA_VISIBLE_DEVICES names them.
  std::vector<std::string> gpus = {};
  std::filesystem::path log_folder = {};
  // Between SIGTERM and SIGKILL.
  absl::Duration grace = absl::ZeroDuration();
  // For the jobs that give none; 0 for no limit.
  uint64_t memory_limit = 0;
  // Called when an attempt has ended, or could not start.
  void (*on_news)(const Job&, const Result&) = [](const Job&, const Result&) {};
};

struct Report {
  // One for each job.
  std::vector<Result> results = {};
  // The signal that cut the run short, or 0.
  int signal = 0;
};

// Blocks until every job has ended, or SIGINT, SIGTERM or SIGHUP has come and
// the running ones have been stopped. An error means that none was started.
// Call it before any thread starts, since it blocks those and SIGPIPE.
absl::StatusOr<Report> RunJobs(const std::vector<Job>& jobs,
                               const Settings& settings);

}  // namespace scheduler

#endif  // TINE_EXAMPLES_DEMOS_SCHEDULER_LOOP_H_
