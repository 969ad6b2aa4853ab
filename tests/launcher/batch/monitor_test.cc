// What a job tells of its progress, crashes and failures, and when it gives up.

#include <sys/resource.h>
#include <sys/types.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "tine/launcher/batch/batch.h"
#include "tine/launcher/process/stop.h"
#include "tine/tests/launcher/batch/jobs.h"
#include "tine/tests/support/support.h"

namespace tine::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::internal::CaptureStderr;
using testing::internal::CaptureStdout;
using testing::internal::GetCapturedStderr;
using testing::internal::GetCapturedStdout;

int Occurrences(std::string_view text, std::string_view part) {
  const std::vector<std::string_view> pieces = absl::StrSplit(text, part);
  return static_cast<int>(pieces.size()) - 1;
}

// For a test that passes its own function, and sees the default reporting.
BatchOptions OptionsFor(int inputs) {
  BatchOptions options = Job(inputs).options;
  options.settings = {{"model", "none"}};
  return options;
}

std::vector<Tensor> Echo(std::vector<Tensor> inputs) { return inputs; }

// Holds the input 3 back until the file `gate` exists.
std::vector<Tensor> EchoAfterGate(const fs::path& gate,
                                  std::vector<Tensor> inputs) {
  if (inputs[0].values<const int>()->front() == 3) {
    Eventually([&] { return fs::exists(gate); });
  }
  return inputs;
}

std::vector<Tensor> CrashOnMoreThanFour(std::vector<Tensor> inputs) {
  if (inputs.size() > 4) raise(SIGKILL);
  return inputs;
}

std::vector<Tensor> AbortOnTheFirst(std::vector<Tensor> inputs) {
  if (inputs[0].values<const int>()->front() == 0) std::abort();
  return inputs;
}

TINE_TEST_SUITE(MonitorTest);

TEST_P(MonitorTest, ProgressReachesTheCallbackAndOnRequestTheLog) {
  for (const bool print_log : {false, true}) {
    BatchOptions options = OptionsFor(4);
    options.batch_size = 1;
    options.print_log = print_log;
    const fs::path gate = MakeFolder() / "open";
    std::vector<BatchProgress> seen;
    options.on_progress = [&](const BatchProgress& now) {
      // The first line is due after a second.
      if (now.succeeded == 3 && now.elapsed > absl::Seconds(1)) {
        WriteFile(gate, "");
      }
      seen.push_back(now);
    };
    CaptureStderr();
    const auto report = RunBatchJob(
        context(), options, &EchoAfterGate, [](fs::path path) { return path; },
        gate);
    const std::string log = GetCapturedStderr();
    ASSERT_EQ(Counts(report), "4 0 0");
    EXPECT_EQ(seen.front().succeeded, 0);
    EXPECT_EQ(seen.front().time_left, std::nullopt);
    EXPECT_EQ(seen.back().succeeded, 4);
    EXPECT_EQ(seen.back().total, 4);
    EXPECT_EQ(seen.back().time_left, absl::ZeroDuration());
    EXPECT_GT(seen.back().per_second, 0);
    if (print_log) {
      EXPECT_THAT(log, testing::MatchesRegex(
                           "(Progress: [0-4]/4 done, 0 failed, [0-9.]+/s"
                           "(, [0-9ms]+ left)?\n)+"));
    } else {
      EXPECT_EQ(log, "");
    }
  }
}

TEST_P(MonitorTest, BatchesThatKeepCrashingAreReportedAndMadeSmaller) {
  BatchOptions options = OptionsFor(512);
  options.batch_size = 32;
  options.print_log = true;
  CaptureStderr();
  const auto report =
      RunBatchJob(context(), options, &CrashOnMoreThanFour, [] {});
  const std::string log = GetCapturedStderr();
  ASSERT_EQ(Counts(report), "512 0 0");
  EXPECT_EQ(NumbersIn(options.output), NumbersIn(options.inputs));
  EXPECT_EQ(report->reduced_batch_size, 4);
  // Halving every batch would take 7 crashes for each of the 16.
  EXPECT_GE(report->crashed_workers, 3);
  EXPECT_LT(report->crashed_workers, 16 * 7 / 2);
  EXPECT_THAT(log, ContainsRegex("crashed on a batch of 32.*SIGKILL"));
  EXPECT_EQ(Occurrences(log, "Going on with a batch size of 4\n"), 1) << log;

  CaptureStdout();
  EXPECT_EQ(PrintBatchReport(report), 0);
  EXPECT_THAT(GetCapturedStdout(),
              HasSubstr(absl::StrCat(
                  report->crashed_workers,
                  " workers crashed. The batch size was reduced to 4")));
}

TEST_P(MonitorTest, TheLogHasEachCrashsStackWithAFrameOnEachLine) {
  BatchOptions options = OptionsFor(2);
  options.batch_size = 2;
  options.pool.workers = 1;
  options.print_log = true;
  Context tracing = context();
  tracing.process.limits = {{RLIMIT_CORE, 0}};
  tracing.process.stack_traces = true;
  CaptureStderr();
  const auto report = RunBatchJob(tracing, options, &AbortOnTheFirst, [] {});
  const std::string log = GetCapturedStderr();
  ASSERT_EQ(Counts(report), "1 1 0");
  EXPECT_THAT(log, HasSubstr("crashed on a batch of 2"));
  EXPECT_THAT(log, ContainsRegex("\n +#[0-9]+ [^\n]*AbortOnTheFirst"));
  // For the batch, and for the input alone.
  EXPECT_EQ(Occurrences(log, "AbortOnTheFirst"), 2) << log;
  EXPECT_EQ(Occurrences(log, "\\x0a"), 0) << log;
}

TEST_P(MonitorTest, ABatchPastTheMemoryLimitIsSplit) {
  if (kSanitized) GTEST_SKIP() << "A sanitizer aborts when memory runs out";
  BatchOptions options = OptionsFor(4);
  options.batch_size = 4;
  options.pool.workers = 1;
  std::vector<absl::Status> failures;
  options.on_failure = [&](auto, const absl::Status& error) {
    failures.push_back(error);
  };
  // The first input needs too much even alone.
  const auto hungry = [](std::vector<Tensor> inputs) {
    const size_t each = inputs[0].values<const int>()->front() == 0 ? 128 : 24;
    EXPECT_EQ(std::string(inputs.size() * each << 20, 'x').back(), 'x');
    return inputs;
  };
  EXPECT_EQ(Counts(RunBatchJob(context({.memory_limit = 64 << 20}), options,
                               hungry, [] {})),
            "3 1 0");
  ASSERT_EQ(failures.size(), 1);
  EXPECT_TRUE(
      Fails(failures[0], absl::StatusCode::kResourceExhausted, "64 MiB"));
}

TEST_P(MonitorTest, AJobStopsInAProgramThatHandlesStopRequests) {
  const auto run = [](StartMethod method) {
    TINE_RETURN_IF_ERROR(HandleStopRequests());
    BatchOptions options = OptionsFor(2);
    options.on_progress = [](const BatchProgress&) { raise(SIGTERM); };
    const auto hang = [](std::vector<Tensor>) -> std::vector<Tensor> {
      Hang();
    };
    return RunBatchJob({method}, options, hang, [] {}).status();
  };
  EXPECT_TRUE(
      Fails(Launch({StartMethod::kSpawn}, run, GetParam())->Join(kPatience),
            absl::StatusCode::kCancelled, "SIGTERM"));
}

TEST_P(MonitorTest, AStopRequestToAWorkerAloneFailsNoInput) {
  BatchOptions options = OptionsFor(6);
  options.batch_size = 1;
  options.pool.workers = 1;
  const auto asked_to_stop = [] {
    TINE_RETURN_IF_ERROR(HandleStopRequests());
    raise(SIGTERM);
    return absl::OkStatus();
  };
  EXPECT_EQ(Counts(RunBatchJob(context(), options, &Echo, asked_to_stop)),
            "6 0 0");
}

TEST_P(MonitorTest, EachCrashAndTimeoutIsCountedOnce) {
  Job job(0, context());
  job.options.pool.workers = 1;
  for (const char* name : {"a.npy", "b.npy", "c.npy"}) {
    WriteNumber(job.options.inputs / name, 1);
  }
  WriteNumber(job.options.inputs / "d.npy", kCrash);
  CaptureStderr();
  absl::StatusOr<BatchReport> report = job.Run();
  EXPECT_EQ(GetCapturedStderr(), "");
  ASSERT_EQ(Counts(report), "3 1 0");
  EXPECT_EQ(report->crashed_workers, 3);  // In batches of 4, 2 and 1.
  EXPECT_EQ(report->reduced_batch_size, 0);

  job.options.pool.retries = 2;
  EXPECT_EQ(job.Run().value().crashed_workers, 3);

  WriteNumber(job.options.inputs / "d.npy", kHang);
  job.hangs = true;
  job.options.pool.task_timeout = absl::Milliseconds(50);
  report = job.Run();
  ASSERT_OK(report);
  EXPECT_EQ(report->crashed_workers, 0);
  EXPECT_EQ(report->timed_out_calls, 1);
}

TEST_P(MonitorTest, MaxFailuresStopsTheJobAndKeepsItsResults) {
  Job job(4, context());
  job.options.pool.workers = 1;
  job.options.batch_size = 1;
  for (int i = 0; i < 40; ++i) {
    WriteNumber(job.options.inputs / absl::StrCat("bad", i, ".npy"), kRefuse);
  }
  job.options.max_failures = 3;
  const absl::StatusOr<BatchReport> stopped = job.RunToJsonLines();
  EXPECT_TRUE(Fails(stopped, kAborted, "`max_failures` is 3"));
  EXPECT_TRUE(Fails(stopped, kAborted, "not this one"));
  // One more batch may have ended at the same time.
  EXPECT_THAT(job.failures.size(), testing::AnyOf(3, 4));
  EXPECT_FALSE(fs::exists(job.options.output));
  CaptureStdout();
  EXPECT_EQ(PrintBatchReport(stopped), 1);
  EXPECT_THAT(GetCapturedStdout(), HasSubstr("4 succeeded"));

  job.options.max_failures = 41;
  EXPECT_EQ(Counts(job.RunToJsonLines()), "0 40 4");
  job.options.max_failures = -1;
  EXPECT_TRUE(Fails(job.RunToJsonLines(), kInvalidArgument, "max_failures"));
}

TEST_P(MonitorTest, AJobMayStopIfItsFirstInputsAllFail) {
  Job job(0, context());
  for (int i = 0; i < 120; ++i) {
    WriteNumber(job.options.inputs / absl::StrCat("bad", i, ".npy"), kRefuse);
  }
  EXPECT_EQ(Counts(job.Run()), "0 120 0");
  job.options.max_initial_failures = 5;
  EXPECT_TRUE(Fails(job.Run(), kAborted, "inputs all failed"));
  EXPECT_LT(job.failures.size(), 30);

  // Neither a first input with a result, nor an earlier run's, lets it stop.
  WriteNumber(job.options.inputs / "a.npy", 1);
  EXPECT_EQ(Counts(job.Run()), "1 120 0");
  EXPECT_EQ(Counts(job.Run()), "0 120 1");
}

TEST_P(MonitorTest, QuickFailuresDoNotOvertakeASlowFirstResult) {
  BatchOptions options = OptionsFor(0);
  WriteNumber(options.inputs / "a.npy", 3);
  for (const char* name : {"b.npy", "c.npy", "d.npy", "e.npy", "f.npy"}) {
    WriteFile(options.inputs / name, "junk");
  }
  options.batch_size = 1;
  options.max_initial_failures = 1;
  const fs::path gate = MakeFolder() / "open";
  options.on_failure = [&](auto, auto) { WriteFile(gate, ""); };
  EXPECT_EQ(Counts(RunBatchJob(
                context(), options, &EchoAfterGate,
                [](fs::path path) { return path; }, gate)),
            "1 5 0");
}

TEST_P(MonitorTest, AWorkerThatHangsAsItExitsIsStopped) {
  const BatchOptions options = OptionsFor(1);
  const auto report = RunBatchJob(
      context(), options,
      [](std::shared_ptr<int>& /*state*/, const std::vector<Tensor>& inputs) {
        return std::vector<std::string>(inputs.size(), absl::StrCat(getpid()));
      },
      [] {
        std::signal(SIGTERM, SIG_IGN);
        return std::shared_ptr<int>(nullptr, [](int*) { Hang(); });
      });
  ASSERT_EQ(Counts(report), "1 0 0");
  const std::string line = ReadFile(options.output);
  EXPECT_FALSE(IsRunning(std::stoi(line.substr(line.rfind(':') + 1))));
}

TEST_P(MonitorTest, ASetupThatHangsEndsTheJobAtItsTimeout) {
  BatchOptions options = OptionsFor(1);
  options.pool.setup_timeout = absl::Milliseconds(50);
  EXPECT_TRUE(Fails(RunBatchJob(context(), options, &Echo, [] { Hang(); }),
                    absl::StatusCode::kDeadlineExceeded));
}

TEST(JobLogTest, AnErrorThatRepeatsIsPrintedFiveTimesAndThenCounted) {
  const BatchOptions options = OptionsFor(1);
  for (char name = 'a'; name <= 'z'; ++name) {
    WriteFile(options.inputs / (std::string(1, name) + ".npy"), "junk");
  }
  WriteFile(options.inputs / "zz.npy", "");
  CaptureStderr();
  const auto report = RunBatchJob({}, options, &Echo, [] {});
  const std::string log = GetCapturedStderr();
  EXPECT_EQ(Counts(report), "1 27 0");
  EXPECT_EQ(Occurrences(log, "Failed: "), 6) << log;
  EXPECT_THAT(log, HasSubstr("Failed: zz.npy"));
  EXPECT_THAT(log, ContainsRegex("21 more like this .26 in all.*not an .npy"));
}

TEST(JobLogTest, AnErrorsLaterLinesCannotPoseAsTheJobsOwn) {
  CaptureStderr();
  EXPECT_EQ(PrintBatchReport(absl::UnknownError("a\x1b\nError: b")), 1);
  EXPECT_EQ(GetCapturedStderr(), "Error: a\\x1b\n       Error: b\n");
}

}  // namespace
}  // namespace tine::test
