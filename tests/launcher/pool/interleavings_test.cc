// The pool's table of tasks, with scripted workers and scripted time: chosen
// races one by one, and then seeded random ones.

#include <chrono>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"
#include "tine/tests/launcher/pool/scripted_worker.h"
#include "tine/tests/support/support.h"

namespace tine::internal {
namespace {

using Code = absl::StatusCode;
using test::Fails;

constexpr std::chrono::microseconds kQuick(1);
constexpr absl::Duration kTimeout = absl::Hours(1);

// Holds the reactor's lock for as long as it lives, so that nothing happens but
// what the test does.
class ScriptedPool {
 public:
  explicit ScriptedPool(const PoolOptions& options)
      : core_(std::make_shared<PoolCore>(
            options, WorkerPlan{.start = &ScriptedWorker::Start})) {
    EXPECT_OK(Reactor::Get().Open());
    EXPECT_OK(core_->Resize(options.workers));
  }

  ~ScriptedPool() {
    core_->RequestStop(absl::ZeroDuration());
    for (const auto& worker : std::exchange(ScriptedWorker::started, {})) {
      if (!worker->exited()) worker->Exit();
    }
    EXPECT_TRUE(core_->ended());
  }

  PoolCore* operator->() const { return core_.get(); }

  TaskPtr Submit(std::string body, const TaskOptions& options = {}) {
    TaskPtr task = Task::New();
    task->call.body = std::move(body);
    task->timeout = options.timeout.value_or(absl::InfiniteDuration());
    task->retries_left = options.retries.value_or(0);
    task->worker = options.worker;
    core_->Enqueue(task);
    core_->Dispatch();
    return task;
  }

 private:
  std::shared_ptr<PoolCore> core_;
  Reactor::Lock lock_ = Reactor::Acquire();
};

void Pass(absl::Duration time) {
  Reactor::Get().FireTimers(DeadlineAfter(time));
}

// By the order in which they were started.
ScriptedWorker& Ready(size_t number) {
  ScriptedWorker& worker = *ScriptedWorker::started.at(number);
  worker.BecomeReady();
  worker.Deliver();
  return worker;
}

// Runs the worker's next task to its end, and gives its body.
std::string RunOne(ScriptedWorker& worker,
                   std::chrono::nanoseconds took = std::chrono::seconds(1)) {
  worker.StartTask();
  std::string body = worker.running().value();
  worker.FinishTask(took);
  worker.Deliver();
  return body;
}

// The task's value, or the name of its error's code.
std::string OutcomeOf(const TaskPtr& task) {
  if (!task->done()) return "not done";
  const HeldResult::Shared result = task->result.Take();
  return result.ok() ? (*result)->body
                     : absl::StatusCodeToString(result.status().code());
}

// Leaves the one worker with the tasks "a" to "d", none of them started.
std::vector<TaskPtr> SendFourAtOnce(ScriptedPool& pool) {
  pool.Submit("quick");
  std::vector<TaskPtr> tasks;
  for (const char* body : {"a", "b", "c", "d"}) {
    tasks.push_back(pool.Submit(body));
  }
  RunOne(Ready(0), kQuick);
  EXPECT_EQ(ScriptedWorker::started[0]->unread(), 4);
  return tasks;
}

TEST(InterleavingsTest, ADeathCostsOnlyTheRunningTaskOfAPacket) {
  ScriptedPool pool({.workers = 1});
  const std::vector<TaskPtr> tasks = SendFourAtOnce(pool);
  ScriptedWorker& first = *ScriptedWorker::started[0];
  RunOne(first, kQuick);
  EXPECT_EQ(OutcomeOf(tasks[0]), "not done") << "It is only in the mailbox";
  first.StartTask();
  first.Exit();
  EXPECT_EQ(OutcomeOf(tasks[0]), "a");
  EXPECT_EQ(OutcomeOf(tasks[1]), "ABORTED");
  ScriptedWorker& second = Ready(1);
  EXPECT_EQ(RunOne(second), "c");
  EXPECT_EQ(RunOne(second), "d");
}

TEST(InterleavingsTest, CancellingATaskThatWasSentButNotStartedKillsNothing) {
  ScriptedPool pool({.workers = 1});
  const std::vector<TaskPtr> tasks = SendFourAtOnce(pool);
  ScriptedWorker& worker = *ScriptedWorker::started[0];
  worker.StartTask();
  pool->Cancel(tasks[2]);
  worker.FinishTask();
  EXPECT_EQ(RunOne(worker), "b");
  EXPECT_EQ(RunOne(worker), "d");
  EXPECT_FALSE(worker.killed());
  EXPECT_EQ(OutcomeOf(tasks[2]), "CANCELLED");
}

TEST(InterleavingsTest, AResultThatCrossesACancellationIsDropped) {
  for (const bool finished_first : {true, false}) {
    ScriptedPool pool({.workers = 1});
    const TaskPtr task = pool.Submit("a", {.retries = 1});
    ScriptedWorker& worker = Ready(0);
    worker.StartTask();
    if (finished_first) worker.FinishTask();
    pool->Cancel(task);
    if (!finished_first) worker.FinishTask();
    worker.Deliver();
    EXPECT_EQ(worker.killed(), !finished_first);
    EXPECT_EQ(OutcomeOf(task), "CANCELLED");
    EXPECT_EQ(pool->counters().succeeded, 0);
  }
}

TEST(InterleavingsTest, ATaskThatFinishedInTimeIsWaitedForButNotForEver) {
  for (const bool arrives : {true, false}) {
    ScriptedPool pool({.workers = 1});
    const TaskPtr task = pool.Submit("a", {.timeout = kTimeout});
    ScriptedWorker& worker = Ready(0);
    worker.StartTask();
    worker.FinishTask();
    Pass(kTimeout);
    EXPECT_EQ(OutcomeOf(task), "not done");
    if (arrives) worker.Deliver();
    Pass(kTimeout);
    EXPECT_EQ(OutcomeOf(task), arrives ? "a" : "DEADLINE_EXCEEDED");
    EXPECT_EQ(worker.killed(), !arrives);
  }
}

TEST(InterleavingsTest, ATimeoutFiresForAWorkerThatNeverReadsTheTask) {
  ScriptedPool pool({.workers = 1});
  const TaskPtr task = pool.Submit("a", {.timeout = kTimeout, .retries = 1});
  Pass(kTimeout);
  EXPECT_EQ(OutcomeOf(task), "not done") << "Time in the queue does not count";
  ScriptedWorker& worker = Ready(0);
  Pass(kTimeout);
  EXPECT_EQ(OutcomeOf(task), "DEADLINE_EXCEEDED");
  worker.Exit();
  EXPECT_EQ(Ready(1).unread(), 0);
}

TEST(InterleavingsTest, TasksBehindAStalledOneGoToAnotherWorker) {
  ScriptedPool pool({.workers = 1});
  const std::vector<TaskPtr> tasks = SendFourAtOnce(pool);
  ScriptedWorker& first = *ScriptedWorker::started[0];
  first.StartTask();
  EXPECT_OK(pool->Resize(2));
  ScriptedWorker& second = Ready(1);
  Pass(kTimeout);
  for (const char* body : {"b", "c", "d"}) EXPECT_EQ(RunOne(second), body);
  first.FinishTask();
  first.StartTask();
  first.Deliver();
  EXPECT_EQ(first.running(), std::nullopt);
  EXPECT_EQ(OutcomeOf(tasks[0]), "a");
}

TEST(InterleavingsTest, AWorkerThatIsReadyAfterItsSetupTimeoutGetsNoTask) {
  ScriptedPool pool({.workers = 1, .setup_timeout = kTimeout});
  const TaskPtr task = pool.Submit("a");
  for (size_t number = 0; number < 3; ++number) {
    Pass(kTimeout);
    ScriptedWorker& worker = Ready(number);
    EXPECT_TRUE(worker.killed());
    EXPECT_EQ(worker.unread(), 0);
    worker.Exit();
  }
  ASSERT_TRUE(task->done());
  EXPECT_TRUE(Fails(task->result.status(), Code::kDeadlineExceeded,
                    "its start ran past"));
}

TEST(InterleavingsTest, ASlotThatShrinksAndGrowsBackGetsOneNewWorker) {
  ScriptedPool pool({.workers = 2});
  Ready(0);
  ScriptedWorker& leaving = Ready(1);
  EXPECT_OK(pool->Resize(1));
  EXPECT_OK(pool->Resize(2));
  const TaskPtr task = pool.Submit("a", {.worker = 1});
  EXPECT_EQ(ScriptedWorker::started.size(), 2);
  leaving.StartTask();
  EXPECT_TRUE(leaving.exited());
  EXPECT_EQ(RunOne(Ready(2)), "a");
}

// Takes random steps, and checks each task against what its workers did.
class RandomRun {
 public:
  explicit RandomRun(uint32_t seed)
      : random_(seed),
        pool_({.workers = 2, .max_tasks_per_worker = seed % 3 == 0 ? 5 : 0}) {}

  void Run() {
    for (int step = 0; step < 400; ++step) {
      OneIn(3) ? StepThePool() : StepAWorker(/*may_die=*/true);
      const PoolCounters now = pool_->counters();
      ASSERT_EQ(now.queued + now.running, Unfinished());
    }
    pool_->RequestClose();
    for (int step = 0; !pool_->ended(); ++step) {
      ASSERT_LT(step, 100'000) << Unfinished() << " tasks never end";
      StepAWorker(/*may_die=*/false);
    }
    for (const Entry& entry : entries_) Check(entry);
  }

 private:
  struct Entry {
    TaskPtr task;
    TaskOptions options;
    int starts = 0;
    int deaths = 0;
    bool cancelled = false;
  };

  bool OneIn(int count) { return random_() % count == 0; }

  size_t Unfinished() const {
    return std::ranges::count_if(
        entries_, [](const Entry& entry) { return !entry.task->done(); });
  }

  void StepThePool() {
    if (OneIn(20)) return Pass(OneIn(2) ? kTimeout : absl::Milliseconds(10));
    if (OneIn(20)) {
      EXPECT_OK(pool_->Resize(static_cast<int>(1 + random_() % 4)));
    } else if (OneIn(6) && !entries_.empty()) {
      Entry& entry = entries_[random_() % entries_.size()];
      if (entry.task->done()) return;
      entry.cancelled = true;
      pool_->Cancel(entry.task);
    } else {
      TaskOptions options{.retries = random_() % 2};
      if (OneIn(10)) options.timeout = kTimeout;
      if (OneIn(10)) options.worker = pool_->size() - 1;
      entries_.push_back(
          {pool_.Submit(std::to_string(entries_.size()), options), options});
    }
  }

  void StepAWorker(bool may_die) {
    std::erase_if(ScriptedWorker::started,
                  [](const auto& worker) { return worker->exited(); });
    ASSERT_FALSE(ScriptedWorker::started.empty());
    const auto worker =
        ScriptedWorker::started[random_() % ScriptedWorker::started.size()];
    if (worker->killed() ? OneIn(3) : may_die && OneIn(30)) {
      if (worker->running()) ++entries_[std::stoi(*worker->running())].deaths;
      worker->Exit();
    } else if (OneIn(4)) {
      worker->Deliver();
    } else if (!worker->ready()) {
      worker->BecomeReady();
    } else if (worker->running()) {
      worker->FinishTask(OneIn(30) ? 1000 * kQuick : kQuick);
    } else {
      worker->StartTask();
      if (worker->running()) ++entries_[std::stoi(*worker->running())].starts;
    }
  }

  void Check(const Entry& entry) const {
    const std::string body = std::to_string(&entry - entries_.data());
    const std::string outcome = OutcomeOf(entry.task);
    SCOPED_TRACE("Task " + body + " gave " + outcome);
    const int attempts = 1 + entry.options.retries.value();
    EXPECT_LE(entry.starts, std::min(attempts, 1 + entry.deaths));
    if (entry.cancelled) {
      EXPECT_EQ(outcome, "CANCELLED");
    } else if (outcome == "CANCELLED") {
      EXPECT_GT(entry.options.worker, 0) << "Only a shrinking pool does that";
    } else if (outcome == "DEADLINE_EXCEEDED") {
      EXPECT_EQ(entry.options.timeout, kTimeout);
    } else if (outcome == "ABORTED") {
      EXPECT_EQ(entry.deaths, attempts);
    } else {
      EXPECT_EQ(outcome, body);
      EXPECT_EQ(entry.starts, 1 + entry.deaths);
    }
  }

  std::mt19937 random_;
  ScriptedPool pool_;
  std::vector<Entry> entries_;
};

TEST(InterleavingsTest, EveryTaskEndsAsItsWorkersStepsSay) {
  for (uint32_t seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE("Seed " + std::to_string(seed));
    RandomRun(seed).Run();
  }
}

}  // namespace
}  // namespace tine::internal
