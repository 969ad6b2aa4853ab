// A job with a preparing stage.

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/launcher/batch/batch.h"
#include "tine/tests/launcher/batch/jobs.h"
#include "tine/tests/support/support.h"

namespace tine::test {
namespace {

using enum absl::StatusCode;
using testing::HasSubstr;

TINE_TEST_SUITE(PreparedTest);

struct Item {
  int number = 0;
  pid_t preparer = 0;
  static constexpr auto kTineFields =
      std::tuple(&Item::number, &Item::preparer);
};

// How long each stage takes for an input, in microseconds.
int Delay(int microseconds) { return microseconds; }

absl::StatusOr<Item> Prepare(int delay, const Tensor& input) {
  usleep(delay);
  const int number = input.ToVector<int>().value().at(0);
  if (number == kRefuse) return absl::OutOfRangeError("not prepared");
  if (number == kCrash) raise(SIGKILL);
  return Item{number, getpid()};
}

absl::StatusOr<std::vector<Tensor>> Model(int delay,
                                          const std::vector<Item>& items) {
  std::vector<Tensor> results;
  for (const Item& item : items) {
    usleep(delay);
    if (item.preparer == getpid()) return absl::InternalError("one process");
    if (item.number == kExit) _exit(3);
    results.push_back(Number(item.number * 10));
  }
  return results;
}

absl::StatusOr<BatchReport> RunStaged(Job& job, int preparing_delay = 0,
                                      int model_delay = 0) {
  BatchOptions options = job.options;
  options.settings["factor"] = "10";
  options.pool.workers = 1;
  options.preparing_pool.workers = 2;
  options.on_failure = [&](std::string_view name, const absl::Status& error) {
    job.failures[std::string(name)] = error;
  };
  return RunBatchJob(job.context, options,
                     PrepareWith(&Prepare, &Delay, preparing_delay), &Model,
                     &Delay, model_delay);
}

TEST_P(PreparedTest, AFailureInEitherStageCostsOneInput) {
  Job job(30, context());
  const std::filesystem::path in = job.options.inputs;
  WriteNumber(in / "10_refused.npy", kRefuse);
  WriteNumber(in / "11_crashes.npy", kCrash);
  WriteNumber(in / "20_exits.npy", kExit);
  WriteFile(in / "21_junk.npy", "junk");
  EXPECT_EQ(Counts(RunStaged(job)), "30 4 0");
  EXPECT_EQ(NumbersIn(job.options.output), job.Expected());
  EXPECT_TRUE(
      Fails(job.failures["10_refused.npy"], kOutOfRange, "not prepared"));
  EXPECT_TRUE(Fails(job.failures["11_crashes.npy"], kAborted, "SIGKILL"));
  EXPECT_TRUE(Fails(job.failures["20_exits.npy"], kAborted, "code 3"));
  EXPECT_TRUE(Fails(job.failures["21_junk.npy"], kDataLoss));
}

TEST_P(PreparedTest, ResumesWithAndWithoutTheFirstStage) {
  Job job(10, context());
  EXPECT_EQ(Counts(job.Run()), "10 0 0");
  WriteNumber(job.options.inputs / "10.npy", 10);
  EXPECT_EQ(Counts(RunStaged(job)), "1 0 10");
  const absl::StatusOr<BatchReport> report = job.Run();
  EXPECT_EQ(Counts(report), "0 0 11");
  EXPECT_FALSE(report->busy.has_value());
}

TEST_P(PreparedTest, APreparingSetupThatFailsStopsTheJob) {
  Job job(3, context());
  job.options.settings["factor"] = "10";
  const auto no_table = []() -> absl::StatusOr<int> {
    return absl::NotFoundError("no table");
  };
  EXPECT_TRUE(
      Fails(RunBatchJob(job.context, job.options,
                        PrepareWith(&Prepare, no_table), &Model, &Delay, 0),
            kNotFound, "no table"));
}

TEST_P(PreparedTest, ABatchOfRecycledTensorsMayOutnumberTheDescriptors) {
  Job job(200, context({.limits = {{RLIMIT_NOFILE, 256}}}));
  job.options.settings["factor"] = "10";
  job.options.batch_size = 200;
  job.options.pool.workers = job.options.preparing_pool.workers = 1;
  const auto enlarge = [](const Tensor& input) {
    absl::StatusOr<Tensor> large =
        Tensor::Zeros({20'000}, {.dtype = DType::kInt32, .recycled = true});
    if (!large.ok()) return large;
    large->values<int>().value()[0] = input.ToVector<int>().value()[0];
    return large;
  };
  const auto model = [](const std::vector<Tensor>& items) {
    std::vector<Tensor> results;
    results.reserve(items.size());
    for (const Tensor& item : items) {
      results.push_back(Number(item.values<const int>().value()[0] * 10));
    }
    return results;
  };
  EXPECT_EQ(Counts(RunBatchJob(job.context, job.options, PrepareWith(enlarge),
                               model, [] {})),
            "200 0 0");
  EXPECT_EQ(NumbersIn(job.options.output), job.Expected());
}

TEST(BottleneckTest, TheReportNamesTheSlowStage) {
  for (const bool slow_model : {false, true}) {
    Job job(24);
    job.options.batch_size = 2;
    const absl::StatusOr<BatchReport> report =
        RunStaged(job, slow_model ? 0 : 100'000, slow_model ? 50'000 : 0);
    testing::internal::CaptureStdout();
    EXPECT_EQ(PrintBatchReport(report), 0);
    EXPECT_THAT(testing::internal::GetCapturedStdout(),
                HasSubstr(slow_model ? "\nThe bottleneck was the model: "
                                     : "\nThe bottleneck was preparing: "));
  }
}

}  // namespace
}  // namespace tine::test
