// Runs the commands of a JSON Lines file on this machine's CPUs and GPUs, with
// timeouts, retries and a log for each. See docs/scheduler.md.
//
//   tools/bazel run //examples:scheduler -- examples/scheduler_jobs.jsonl

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "tine/examples/demos/scheduler/jobs.h"
#include "tine/examples/demos/scheduler/loop.h"
#include "tine/examples/demos/scheduler/table.h"
#include "tine/tine.h"

ABSL_FLAG(int, cpus, 0, "CPU slots. 0 means one for each available CPU");
ABSL_FLAG(std::string, gpus, "",
          "The GPUs to hand out, such as 0,1. By default, those that "
          "CUDA_VISIBLE_DEVICES names");
ABSL_FLAG(std::string, logs, "logs", "The folder for the jobs' logs");
ABSL_FLAG(absl::Duration, grace, absl::Seconds(5),
          "How long a job that is stopped has between SIGTERM and SIGKILL");
ABSL_FLAG(tine::ByteSize, memory_limit, {},
          "The most private memory for a job that gives no limit, such as 2G");
ABSL_FLAG(bool, check, false, "Print the jobs as they were read, and run none");

namespace scheduler {
namespace {

constexpr std::string_view kUsage = "Usage: scheduler [flags] JOBS.jsonl";
constexpr int kMostCpuSlots = 100'000;

absl::StatusOr<Settings> SettingsFromFlags() {
  std::string gpus = absl::GetFlag(FLAGS_gpus);
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
      gpus.empty() && visible != nullptr &&
      !std::string_view(visible).starts_with('-')) {
    gpus = visible;
  }
  Settings settings{
      .cpu_slots = absl::GetFlag(FLAGS_cpus),
      .gpus = absl::StrSplit(gpus, absl::ByAnyChar(", "), absl::SkipEmpty()),
      .log_folder = absl::GetFlag(FLAGS_logs),
      .grace = absl::GetFlag(FLAGS_grace),
      .memory_limit = absl::GetFlag(FLAGS_memory_limit).bytes,
      .on_news = [](const Job& job, const Result& result) {
        std::cerr << FormatNews(job, result);
      }};
  if (settings.cpu_slots == 0) settings.cpu_slots = tine::AvailableCpuCount();
  if (settings.cpu_slots < 0 || settings.cpu_slots > kMostCpuSlots) {
    return absl::InvalidArgumentError(
        absl::StrCat("--cpus must be from 0 to ", kMostCpuSlots));
  }
  if (settings.grace < absl::ZeroDuration()) {
    return absl::InvalidArgumentError("--grace cannot be negative");
  }
  if (settings.memory_limit != 0 && settings.memory_limit < 1 << 20) {
    return absl::InvalidArgumentError(
        "--memory_limit must be at least 1 MiB. Give a unit, as in 512M or 2G");
  }
  if (std::set(settings.gpus.begin(), settings.gpus.end()).size() !=
      settings.gpus.size()) {
    return absl::InvalidArgumentError("--gpus names a GPU twice");
  }
  return settings;
}

// A job that can never fit would wait for ever.
absl::Status CheckFit(const Job& job, const Settings& settings) {
  const auto gpus = static_cast<int>(settings.gpus.size());
  if (job.cpus <= settings.cpu_slots && job.gpus <= gpus) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "The job on line ", job.line, " needs ", job.cpus, " CPUs and ", job.gpus,
      " GPUs, but there are ", settings.cpu_slots, " and ", gpus,
      ". Ask for fewer, or set --cpus and --gpus"));
}

// Gives the exit code.
absl::StatusOr<int> Run(const std::string& path) {
  TINE_ASSIGN_OR_RETURN(const Settings settings, SettingsFromFlags());
  TINE_ASSIGN_OR_RETURN(const std::vector<Job> jobs, ReadJobs(path));
  for (const Job& job : jobs) {
    TINE_RETURN_IF_ERROR(CheckFit(job, settings));
  }
  if (absl::GetFlag(FLAGS_check)) {
    for (const Job& job : jobs) std::cout << ToJson(job) << '\n';
    return 0;
  }

  TINE_ASSIGN_OR_RETURN(const Report report, RunJobs(jobs, settings));
  std::cout << FormatTable(jobs, report.results);
  if (report.signal != 0) return 128 + report.signal;
  for (const Result& result : report.results) {
    if (result.outcome != Outcome::kOk) return 1;
  }
  return 0;
}

}  // namespace
}  // namespace scheduler

// LaunchCommand needs no tine::Init.
int main(int argc, char** argv) {
  absl::SetProgramUsageMessage(scheduler::kUsage);
  const std::vector<char*> paths = absl::ParseCommandLine(argc, argv);
  // Under `bazel run`, paths still start where the user is.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY");
      folder != nullptr && chdir(folder) != 0) {
    std::perror(folder);
    return 2;
  }
  absl::StatusOr<int> code =
      paths.size() == 2 ? scheduler::Run(paths[1])
                        : absl::InvalidArgumentError(scheduler::kUsage);
  if (!std::cout.flush()) code = absl::DataLossError("Cannot write the output");
  if (code.ok()) return *code;
  std::cerr << scheduler::Printable(code.status().message()) << '\n';
  return 2;
}
