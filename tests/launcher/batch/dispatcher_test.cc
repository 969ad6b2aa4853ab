// The dispatcher over work that is not files, and the halving that it uses.

#include "tine/launcher/batch/internal/run/dispatcher.h"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "tine/launcher/batch/internal/run/job_monitor.h"
#include "tine/launcher/pool/internal/parent/batch_splitter.h"
#include "tine/tests/support/support.h"

namespace tine::internal::batch {
namespace {

// Runs `count` items one batch at a time, and returns those that failed alone.
std::set<int64_t> RunItems(BatchSplitter& splitter, int64_t count,
                           absl::FunctionRef<bool(ItemRange)> fails) {
  std::set<int64_t> failed;
  std::vector<int> endings(count);
  for (int64_t next = 0;;) {
    std::optional<BatchSplitter::Batch> batch = splitter.TakeRetry();
    if (!batch && next == count) break;
    if (!batch) {
      batch = {.items = {next, std::min(next + splitter.batch_size(), count)}};
      next = batch->items.end;
    }
    if (!fails(batch->items)) {
      splitter.RecordSuccess(*batch);
    } else if (splitter.SplitFailed(*batch)) {
      continue;
    } else {
      failed.insert(batch->items.begin);
    }
    for (int64_t i = batch->items.begin; i < batch->items.end; ++i) {
      ++endings[i];
    }
  }
  EXPECT_EQ(std::ranges::count(endings, 1), count);
  return failed;
}

TEST(BatchSplitterTest, BadItemsFailAloneAndNeverLowerTheSize) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const int64_t size = 1 + random() % 40;
    std::set<int64_t> bad;
    for (int i = 0; i < round; ++i) bad.insert(random() % 300);
    BatchSplitter splitter(size, 1);
    EXPECT_EQ(RunItems(splitter, 300,
                       [&](ItemRange items) {
                         return bad.lower_bound(items.begin) !=
                                bad.lower_bound(items.end);
                       }),
              bad);
    EXPECT_EQ(splitter.batch_size(), size);
  }
}

TEST(BatchSplitterTest, TheSizeFallsToOneThatWorksEvenLateInAJob) {
  for (int64_t fits = 1; fits < 50; ++fits) {
    BatchSplitter splitter(50, 4);
    int failures = 0;
    RunItems(splitter, 20'000, [&](ItemRange items) {
      const bool fails = items.begin >= 10'000 && items.size() > fits;
      failures += fails ? 1 : 0;
      return fails;
    });
    EXPECT_LE(splitter.batch_size(), fits);
    EXPECT_GE(splitter.batch_size(), (fits + 1) / 2);
    EXPECT_LT(failures, 40) << fits;
  }
}

TEST(BatchSplitterTest, OccasionalCrashesKeepTheSize) {
  BatchSplitter splitter(32, 2);
  int calls = 0;
  EXPECT_TRUE(RunItems(splitter, 10'000, [&](ItemRange) {
                return ++calls % 7 == 0;
              }).empty());
  EXPECT_EQ(splitter.batch_size(), 32);
}

constexpr int64_t kBadItem = 1234;

absl::StatusOr<int64_t> Sum(int64_t begin, int64_t end) {
  if (begin <= kBadItem && kBadItem < end) return absl::OutOfRangeError("bad");
  return (begin + end - 1) * (end - begin) / 2;
}

// Numbers whose count it does not tell, given out in windows: the next begins
// only when all of the last has ended.
struct Numbers final : Work<int64_t> {
  Numbers(JobMonitor& monitor, int64_t count, int64_t window)
      : monitor(monitor), count(count), window(window) {}

  absl::StatusOr<ItemRange> Next(int64_t max_items) override {
    const int64_t begin = given;
    given = std::min({given + max_items, (ended / window + 1) * window, count});
    most_under_way = std::max(most_under_way, given - ended);
    return ItemRange{begin, given};
  }
  absl::Status BuildCall(ItemRange items,
                         absl::FunctionRef<void(const Call&)> submit) override {
    submit(MakeCall<SendResult>(&Sum, WriterOf(items.begin, items.end)));
    return absl::OkStatus();
  }
  absl::Status OnReply(ItemRange items, int64_t reply) override {
    sum += reply;
    ended += items.size();
    monitor.AddSucceeded(items.size());
    return absl::OkStatus();
  }
  absl::Status OnFailure(int64_t item, const absl::Status& error) override {
    ++ended;
    monitor.AddFailure(absl::StrCat(item), error);
    return absl::OkStatus();
  }
  absl::Status Flush() override { return absl::OkStatus(); }

  JobMonitor& monitor;
  int64_t count;
  int64_t window;
  int64_t given = 0;
  int64_t ended = 0;
  int64_t most_under_way = 0;
  int64_t sum = 0;
};

TINE_TEST_SUITE(DispatcherTest);

TEST_P(DispatcherTest, PullsWorkOfUnknownLengthAFewBatchesAtATime) {
  constexpr int64_t kCount = 10'000'000;
  for (const int64_t window : {kCount, int64_t{25'000}}) {
    std::vector<std::string> failed;
    BatchProgress last;
    const BatchOptions options{
        .batch_size = 10'000,
        .pool = {.workers = 2},
        .on_failure = [&](auto name, auto) { failed.emplace_back(name); },
        .on_progress = [&](const BatchProgress& now) { last = now; }};
    JobMonitor monitor(options, {});
    Numbers numbers(monitor, kCount, window);
    ASSERT_OK(monitor.Finish(RunBatches(
        context(), options, MakeCall<KeepResultAsState>([] {}, WriterOf()),
        numbers, monitor)));
    EXPECT_EQ(numbers.sum, kCount * (kCount - 1) / 2 - kBadItem);
    EXPECT_EQ(failed, std::vector<std::string>{"1234"});
    EXPECT_LE(numbers.most_under_way, std::min<int64_t>(window, 40'000));
    EXPECT_EQ(last.succeeded, kCount - 1);
    EXPECT_EQ(last.total, std::nullopt);
  }
}

}  // namespace
}  // namespace tine::internal::batch
