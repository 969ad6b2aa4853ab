#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstdlib>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "tine/tests/launcher/pool/tasks.h"
#include "tine/tests/launcher/process/harness.h"

namespace tine {
namespace {

using absl::StatusCode;
using test::Eventually;
using test::Fails;
using test::kPatience;

TINE_TEST_SUITE(PoolFailureTest);

TEST_P(PoolFailureTest, AKilledWorkerCostsOnlyItsTaskAndIsReplaced) {
  Pool<> pool = LaunchPool(context(), {.workers = 4}).value();
  const Board board = Board::Make();
  const Future<void> doomed = pool.Submit({.name = "big"}, &Stick, board, 0);
  std::vector<Future<int>> others;
  for (int i = 0; i < 99; ++i) others.push_back(pool.Submit(&Square, i));
  const pid_t busy = board.Await(0);
  kill(busy, SIGKILL);
  const absl::Status crash = doomed.Get(kPatience);
  EXPECT_TRUE(Fails(crash, StatusCode::kAborted,
                    std::to_string(busy) +
                        " was killed by SIGKILL while running task 1 (big)"));
  EXPECT_EQ(FailureOf(crash).value().pid, busy);
  for (int i = 0; i < 99; ++i) {
    EXPECT_EQ(others[i].Get(kPatience).value(), Square(i));
  }

  ASSERT_OK(pool.WaitUntilReady(kPatience));
  const pid_t idle = pool.worker_pids()[2];
  // Stopped first, so that the task is sent to it and never started.
  kill(idle, SIGSTOP);
  ASSERT_TRUE(Eventually([&] {
    return test::ReadFile("/proc/" + std::to_string(idle) + "/stat")
               .find(") T ") != std::string::npos;
  }));
  const Future<int> index =
      pool.Submit({.worker = 2}, [] { return ThisWorker().index; });
  kill(idle, SIGKILL);
  EXPECT_EQ(index.Get(kPatience).value(), 2);
  const PoolCounters counters = pool.counters();
  EXPECT_EQ(counters.failed, 1);
  EXPECT_EQ(counters.workers_crashed, 2);
  EXPECT_EQ(counters.workers_started, 6);
  EXPECT_EQ(counters.workers, 4);
}

TEST_P(PoolFailureTest, AKillInMidMessageTearsNothing) {
  Pool<> pool = LaunchPool(context(), {.workers = 2}).value();
  const auto echo = [](std::string text) { return text; };
  std::mt19937 random(7);
  constexpr int kRounds = test::kSanitized ? 40 : 200;
  for (int round = 0; round < kRounds; ++round) {
    ASSERT_OK(pool.WaitUntilReady(kPatience));
    const pid_t victim = pool.worker_pids()[0];
    const std::string text(1 << 20, static_cast<char>('a' + round % 26));
    const auto spared = pool.Submit({.worker = 1}, echo, text);
    const auto hit = pool.Submit({.worker = 0}, echo, text);
    absl::SleepFor(absl::Microseconds(random() % 2000));
    kill(victim, SIGKILL);
    const absl::StatusOr<std::string> result = hit.Get(kPatience);
    ASSERT_TRUE(result.ok()
                    ? *result == text
                    : KindOf(result.status()) == Failure::Kind::kCrashed)
        << result.status();
    ASSERT_TRUE(spared.Get(kPatience).value() == text);
    ASSERT_TRUE(Eventually([&] { return pool.worker_pids()[0] != victim; }));
  }
}

// Its hooks throw when it is encoded or decoded for the `fuse`th time.
struct Fragile {
  int TineGetState() const {
    if (fuse == 1) throw std::runtime_error("cannot encode");
    return fuse - 1;
  }
  static Fragile TineFromState(int fuse) {
    if (fuse == 1) throw std::runtime_error("cannot decode");
    return {fuse - 1};
  }
  int fuse = 0;
};

TEST_P(PoolFailureTest, AHookThatThrowsFailsOnlyItsTask) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const auto echo = [](Fragile value) { return value; };
  for (int fuse = 1; fuse <= 4; ++fuse) {
    EXPECT_TRUE(Fails(pool.Submit(echo, {fuse}).Get(kPatience),
                      StatusCode::kUnknown,
                      fuse % 2 == 1 ? "cannot encode" : "cannot decode"));
    EXPECT_EQ(pool.Submit(echo, {9}).Get(kPatience).value().fuse, 5);
  }
  EXPECT_OK(pool.Close(kPatience));
  EXPECT_EQ(pool.counters().workers_started, 1);
}

void FailingSetup(const Board& board, bool aborts) {
  ++board[0];
  if (aborts) std::abort();
  throw std::runtime_error("no licence");
}

TEST_P(PoolFailureTest, ASetupThatAlwaysFailsFailsThePoolWithTheCause) {
  for (const bool aborts : {false, true}) {
    const StatusCode code =
        aborts ? StatusCode::kAborted : StatusCode::kUnknown;
    const char* cause = aborts ? "SIGABRT" : "no licence";
    const Board board = Board::Make();
    Pool<> pool =
        LaunchPool(context(), {.workers = 2}, &FailingSetup, board, aborts)
            .value();
    EXPECT_TRUE(Fails(pool.Submit(&Square, 1).Get(kPatience), code, cause));
    EXPECT_TRUE(Fails(pool.Submit(&Square, 2).Get(kPatience), code, cause));
    EXPECT_TRUE(Fails(pool.WaitUntilReady(kPatience), code, cause));
    EXPECT_TRUE(Fails(pool.Close(kPatience), code, cause));
    EXPECT_EQ(board[0], 6);
  }
}

TEST_P(PoolFailureTest, GoesOnWithoutAWorkerThatCannotStart) {
  const auto setup = [] {
    return ThisWorker().index == 0 ? absl::UnavailableError("bad card")
                                   : absl::OkStatus();
  };
  Pool<> pool = LaunchPool(context(), {.workers = 2}, setup).value();
  const Future<int> pinned = pool.Submit({.worker = 0}, &Square, 1);
  EXPECT_TRUE(Fails(pool.WaitUntilReady(kPatience), StatusCode::kUnavailable,
                    "Worker 0 could not start: bad card"));
  EXPECT_TRUE(Fails(pinned.Get(kPatience), StatusCode::kUnavailable));
  EXPECT_EQ(pool.Submit(&Square, 3).Get(kPatience).value(), 9);
  EXPECT_TRUE(Fails(pool.Close(kPatience), StatusCode::kUnavailable));
}

// Runs as a program would: in a process group of its own, with no handler.
void RunLongTasks(StartMethod method, const Board& board) {
  Pool<> pool = LaunchPool({method}, {.workers = 4}).value();
  for (int i = 0; i < 100; ++i) {
    pool.Submit([](const Board& shared) { Stick(shared, 1 + shared[0]++); },
                board);
  }
  pool.Close().IgnoreError();
}

TEST_P(PoolFailureTest, CtrlCEndsTheProgramAndItsWorkersAndStartsNoTask) {
  const Board board = Board::Make(128);
  Process<void> program =
      Launch({StartMethod::kSpawn}, &RunLongTasks, GetParam(), board).value();
  for (int cell = 1; cell <= 4; ++cell) board.Await(cell);
  kill(-program.pid(), SIGINT);
  EXPECT_TRUE(Fails(program.Join(kPatience), StatusCode::kAborted, "SIGINT"));
  for (int cell = 1; cell <= 4; ++cell) {
    EXPECT_TRUE(Eventually([&] { return !test::IsRunning(board[cell]); }));
  }
  EXPECT_EQ(board[0], 4);
}

TEST_P(PoolFailureTest, RetriesOnlyAfterARealCrash) {
  Pool<> pool = LaunchPool(context(), {.workers = 1, .retries = 2}).value();
  const auto mimic = [](const Board& board, StatusCode code) {
    ++board[0];
    return absl::Status(code, "from the task");
  };
  for (const StatusCode code :
       {StatusCode::kAborted, StatusCode::kDeadlineExceeded}) {
    const Board board = Board::Make();
    const absl::Status status = pool.Submit(mimic, board, code).Get(kPatience);
    EXPECT_TRUE(Fails(status, code, "from the task"));
    EXPECT_FALSE(FailureOf(status));
    EXPECT_EQ(board[0], 1);
  }

  // Nor is a crash that the task passes on from a child of its own.
  const absl::Status passed_on =
      pool.Submit([] { return Launch({StartMethod::kFork}, &Die)->Join(); })
          .Get(kPatience);
  EXPECT_TRUE(Fails(passed_on, StatusCode::kAborted, "SIGKILL"));
  EXPECT_FALSE(FailureOf(passed_on));
  EXPECT_EQ(pool.counters().retried, 0);

  // Each attempt must find its argument as it was submitted.
  const auto flaky = [](const Board& board, int crashes, Tensor scratch) {
    const float first = scratch.values<float>()->front()++;
    if (board[0]++ < crashes) Die();
    return first;
  };
  const Tensor zeros = Tensor::Zeros({1 << 18}).value();
  EXPECT_EQ(pool.Submit(flaky, Board::Make(), 2, zeros).Get(kPatience).value(),
            0);
  const Board board = Board::Make();
  EXPECT_EQ(KindOf(pool.Submit(flaky, board, 3, zeros).Get(kPatience).status()),
            Failure::Kind::kCrashed);
  EXPECT_EQ(board[0], 3);
  EXPECT_EQ(pool.counters().retried, 4);

  const absl::Status late =
      pool.Submit({.timeout = absl::Milliseconds(20)}, &test::Hang)
          .Get(kPatience);
  EXPECT_EQ(KindOf(late), Failure::Kind::kTimedOut);
  EXPECT_EQ(pool.counters().retried, 4);
}

TEST_P(PoolFailureTest, ACrashReportCarriesWhatTheWorkerAdded) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const auto crash = [] {
    AddToCrashReport("in frame 0\n");
    Die();
  };
  EXPECT_TRUE(Fails(pool.Submit(crash).Get(kPatience), StatusCode::kAborted,
                    "task 1\nin frame 0"));
}

TEST_P(PoolFailureTest, ATaskThatForksAndReturnsTwiceHasOneResult) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const auto split = [](int i) {
    return i % 100 == 50 && fork() == 0 ? -1 : i;
  };
  std::vector<int> items(500);
  for (int i = 0; i < 500; ++i) items[i] = i;
  int next = 0;
  for (auto& result : pool.Map(split, items)) ASSERT_EQ(result.value(), next++);
}

TEST_P(PoolFailureTest, AWorkerKilledInItsSetupIsReplacedWhileNoOneWaits) {
  const auto setup = [](const Board& board) {
    if (board[0]++ == 0) Die();
  };
  const Board board = Board::Make();
  const Pool<> pool =
      LaunchPool(context(), {.workers = 1}, setup, board).value();
  EXPECT_EQ(board.Await(0, 2), 2);
}

TEST_P(PoolFailureTest, AFailedPoolLetsGoOfAChannelInItsSetup) {
  const auto setup = [](const Sender<int>&) {
    return absl::InternalError("no");
  };
  auto [sender, receiver] = MakeChannel<int>().value();
  const Pool<> pool =
      LaunchPool(context(), {.workers = 1}, setup, sender).value();
  sender = {};
  EXPECT_TRUE(Fails(receiver.Receive(kPatience), StatusCode::kOutOfRange));
}

TEST_P(PoolFailureTest, AStreamEndsWhenARunningTaskClosesIt) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  auto [sender, receiver] = MakeChannel<int>().value();
  const Future<void> task = pool.Submit(
      [](Sender<int> own) {
        own = {};
        test::Hang();
      },
      sender);
  sender = {};
  EXPECT_TRUE(Fails(receiver.Receive(kPatience), StatusCode::kOutOfRange));
  EXPECT_FALSE(task.done());
}

TEST_P(PoolFailureTest, AWorkerThatCannotExitIsKilledAfterTheTaskTimeout) {
  const auto setup = [] {
    return std::shared_ptr<int>(nullptr, [](int*) { test::Hang(); });
  };
  auto pool = LaunchPool(context(),
                         {.workers = 1,
                          .max_tasks_per_worker = 1,
                          .task_timeout = absl::Milliseconds(100)},
                         setup)
                  .value();
  for (int i = 0; i < 2; ++i) {
    EXPECT_OK(pool.Submit({.timeout = kPatience}, &Square, i).Get(kPatience));
  }
  EXPECT_OK(pool.Close(kPatience));
}

TEST_P(PoolFailureTest, ACallbackThatBlocksHoldsUpNoTask) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const Board board = Board::Make();
  const auto count = [](const Board& shared) { ++shared[0]; };
  ASSERT_OK(pool.Submit(&Square, 1).OnDone([&](const absl::StatusOr<int>&) {
    for (int i = 0; i < 3; ++i) pool.Submit(count, board);
    board.Await(0, 3);
    board[1] = 1;
  }));
  board.Await(1);
}

TEST_P(PoolFailureTest, AChildThatACallbackLaunchesWaitsForItsOwnCallbacks) {
  const auto inner = [] {
    Pool<> pool = LaunchPool({StartMethod::kFork}, {.workers = 1}).value();
    std::atomic<bool> ran = false;
    EXPECT_OK(pool.Submit(&Square, 1).OnDone([&](const absl::StatusOr<int>&) {
      absl::SleepFor(absl::Milliseconds(50));
      ran = true;
    }));
    return pool.Close(kPatience).ok() && ran;
  };
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  absl::StatusOr<bool> waited;
  ASSERT_OK(pool.Submit(&Square, 1).OnDone([&](const absl::StatusOr<int>&) {
    waited = Launch(context(), inner)->Join(kPatience);
  }));
  ASSERT_OK(pool.Close(kPatience));
  EXPECT_EQ(waited, absl::StatusOr<bool>(true));
}

// What was sent in vain to a worker on a long task would pile up in the parent.
TEST_P(PoolFailureTest, AWorkerOnALongTaskIsNotSentTheSameTasksAgain) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const auto work = [](int index, const std::string&) {
    if (index != 2000) return 0;
    absl::SleepFor(absl::Milliseconds(500));
    int unread = 0;
    for (int fd = 3; fd < 64; ++fd) {
      int bytes = 0;
      if (isfdtype(fd, S_IFSOCK) == 1 && ioctl(fd, FIONREAD, &bytes) == 0) {
        unread += bytes;
      }
    }
    return unread;
  };
  std::vector<Future<int>> futures;
  for (int i = 0; i < 4000; ++i) futures.push_back(pool.Submit(work, i, ""));
  // Two batches of 128 tasks, each under 256 bytes.
  EXPECT_LE(futures[2000].Get(kPatience).value(), 2 * 128 * 256);
  EXPECT_OK(futures.back().Get(kPatience));
}

TEST_P(PoolFailureTest, OutlastsAShortageOfDescriptors) {
  test::Isolated([&] {
    Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
    ASSERT_OK(pool.WaitUntilReady(kPatience));
    const pid_t worker = pool.worker_pids()[0];
    test::SetSoftLimit(RLIMIT_NOFILE, 3);
    kill(worker, SIGKILL);
    ASSERT_TRUE(Eventually([&] { return pool.worker_pids()[0] == 0; }));
    const Future<int> waiting = pool.Submit(&Square, 3);
    EXPECT_TRUE(Fails(waiting.Get(absl::Milliseconds(700)),
                      StatusCode::kDeadlineExceeded));
    test::SetSoftLimit(RLIMIT_NOFILE, 1024);
    EXPECT_EQ(waiting.Get(kPatience), absl::StatusOr<int>(9));
  });
}

TEST_P(PoolFailureTest, IsRefusedCleanlyWithFewDescriptorsLeft) {
  for (int left = 0; left < 10; ++left) {
    test::Isolated([&] {
      test::SetSoftLimit(RLIMIT_NOFILE, test::DescriptorCount() + left - 1);
      EXPECT_TRUE(Fails(LaunchPool(context(), {.workers = 8}),
                        StatusCode::kResourceExhausted, "ulimit -n"));
    });
  }
}

TEST_P(PoolFailureTest, RequestStopDoesNotWaitForAStubbornWorker) {
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const Board board = Board::Make();
  const Future<void> task = pool.Submit(
      [](const Board& shared) {
        signal(SIGTERM, SIG_IGN);
        Stick(shared, 0);
      },
      board);
  const pid_t worker = board.Await(0);
  ASSERT_OK(pool.RequestStop(absl::InfiniteDuration()));
  EXPECT_TRUE(Fails(task.Get(absl::ZeroDuration()), StatusCode::kCancelled));
  EXPECT_TRUE(
      Fails(pool.Close(absl::ZeroDuration()), StatusCode::kDeadlineExceeded));
  ASSERT_OK(pool.RequestStop(absl::ZeroDuration()));
  EXPECT_TRUE(Eventually([&] { return !test::IsRunning(worker); }));
  EXPECT_OK(pool.Close(kPatience));
}

TEST_P(PoolFailureTest, ASecondStopLetsAnIdleWorkerFinishItsDestructor) {
  const auto setup = [](const Board& board) {
    return std::shared_ptr<int>(nullptr, [board](int*) {
      board[0] = 1;
      board[2] = board.Await(1);
    });
  };
  const Board board = Board::Make();
  auto pool = LaunchPool(context(), {.workers = 1}, setup, board).value();
  ASSERT_OK(pool.WaitUntilReady(kPatience));
  ASSERT_OK(pool.RequestStop(kPatience));
  board.Await(0);
  ASSERT_OK(pool.RequestStop(kPatience));
  board[1] = 1;
  EXPECT_OK(pool.Close(kPatience));
  EXPECT_EQ(board[2], 1);
}

TEST(ForkPoolTest, OutlivesItsTemplateUntilNoWorkerIsLeft) {
  Pool<> pool = LaunchPool({StartMethod::kFork}, {.workers = 2}).value();
  ASSERT_OK(pool.WaitUntilReady(kPatience));
  const pid_t parent = pool.Submit(&getppid).Get(kPatience).value();
  ASSERT_NE(parent, getpid());
  kill(parent, SIGKILL);
  ASSERT_TRUE(Eventually([&] { return !test::IsRunning(parent); }));
  EXPECT_TRUE(Fails(pool.Submit(&Die).Get(kPatience), StatusCode::kAborted));
  EXPECT_EQ(pool.Submit(&Square, 5).Get(kPatience).value(), 25);
  EXPECT_TRUE(Fails(pool.Submit(&Die).Get(kPatience), StatusCode::kAborted));
  EXPECT_TRUE(Fails(pool.Submit(&Square, 5).Get(kPatience),
                    StatusCode::kAborted, "forkserver"));
}

}  // namespace
}  // namespace tine
