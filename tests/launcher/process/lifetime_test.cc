// What ends and what lives on when a parent, a child or a forkserver is killed.

#include <fcntl.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <string>
#include <system_error>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/core/os/fd.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using test::Board;
using test::Ends;
using test::Fails;
using test::Hang;
using test::IsRunning;
using test::kPatience;

TINE_TEST_SUITE(LifetimeTest);

const Context kFork{.start_method = StartMethod::kFork};

int Square(int x) { return x * x; }

std::vector<pid_t> DescendantsOf(pid_t pid) {
  std::vector<pid_t> all = test::ChildrenOf(pid);
  for (size_t i = 0; i < all.size(); ++i) {
    for (const pid_t child : test::ChildrenOf(all[i])) all.push_back(child);
  }
  return all;
}

void StartSleeper(const Board& board) {
  const pid_t pid = fork();
  if (pid == 0) {
    execlp("sleep", "sleep", "600", nullptr);
    _exit(1);
  }
  board[0] = pid;
  Hang();
}

TEST_P(LifetimeTest, EveryDescendantEndsWithAKilledParent) {
  const Board board = Board::Make();
  auto parent = LaunchClosure(kFork, [&] {
    auto pool = LaunchPool(context(), {.workers = 4});
    const auto nest = [](StartMethod method, const Board& b) {
      auto child = Launch({.start_method = method}, &StartSleeper, b);
      Hang();
    };
    const auto spin = [](const Board& b) {
      signal(SIGTERM, SIG_IGN);
      for (b[1] = 1;;) sched_yield();
    };
    auto first = pool->Submit(nest, GetParam(), board);
    auto second = pool->Submit(spin, board);
    first.Get().IgnoreError();
  });
  board.Await(0);
  board.Await(1);
  // Four workers, a child of one, and its sleeper; and any forkservers.
  std::vector<pid_t> descendants;
  ASSERT_TRUE(test::Eventually([&] {
    descendants = DescendantsOf(parent->pid());
    return descendants.size() >= (GetParam() == StartMethod::kSpawn  ? 6
                                  : GetParam() == StartMethod::kFork ? 7
                                                                     : 8);
  }));
  ASSERT_OK(parent->Signal(SIGKILL));
  for (const pid_t pid : descendants) EXPECT_TRUE(Ends(pid));
}

void WriteForEver(const Board& board, const Tensor& shared) {
  for (const int fault : {SIGSEGV, SIGBUS}) {
    static const Board* report;
    report = &board;
    signal(fault, [](int number) {
      (*report)[2] = number;
      _exit(1);
    });
  }
  for (int i = 0; i < 4; ++i) {
    std::thread([&, i] {
      volatile float* own = &shared.values<float>().value()[i];
      if (++board[1] == 4) board[0] = getpid();
      for (;; sched_yield()) *own = 1;
    }).detach();
  }
  Hang();
}

TEST_P(LifetimeTest, NothingIsUnmappedUnderAnOrphansThreads) {
  constexpr int kRounds = test::kSanitized ? 20 : 100;
  for (int round = 0; round < kRounds; ++round) {
    const Board board = Board::Make();
    auto parent = LaunchClosure(kFork, [&] {
      auto child = Launch(context(), &WriteForEver, board,
                          Tensor::Zeros({4}, {.shared = true}).value());
      Hang();
    });
    const pid_t child = board.Await(0);
    ASSERT_OK(parent->Signal(SIGKILL));
    ASSERT_TRUE(Ends(child));
    ASSERT_EQ(board[2].load(), 0);
  }
}

TEST_P(LifetimeTest, AChildOutlivesTheThreadThatLaunchedIt) {
  const Board board = Board::Make();
  absl::StatusOr<Process<int>> child;
  std::thread([&] {
    child = Launch(context(), [](const Board& b) { return b.Await(0); }, board);
  }).join();
  board[0] = 3;
  EXPECT_EQ(child->Join(kPatience).value(), 3);
}

void CheckThatAGrandchildEndsWithItsParent(const Context& context) {
  const Board board = Board::Make();
  auto bystander = Launch(context, &Hang);
  auto worker = Launch(context, &StartSleeper, board);
  const pid_t sleeper = board.Await(0);
  kill(worker->pid(), SIGKILL);
  EXPECT_TRUE(Fails(worker->Join(kPatience), Code::kAborted, "SIGKILL"));
  EXPECT_TRUE(Ends(sleeper));
  EXPECT_FALSE(bystander->done());
}

TEST_P(LifetimeTest, AGrandchildNeitherHidesNorOutlivesItsParentsDeath) {
  CheckThatAGrandchildEndsWithItsParent(context());
}

void CheckThatChildrenOutliveTheirForkServer() {
  const Context context{.start_method = StartMethod::kForkServer};
  const Board board = Board::Make();
  const auto work = [](const Board& b, int i) {
    b[i + 1] = getppid();
    return b.Await(0) + i;
  };
  std::vector<Process<int>> children;
  for (int i = 0; i < 4; ++i) {
    children.push_back(Launch(context, work, board, i).value());
  }
  for (int i = 0; i < 4; ++i) board.Await(i + 1);
  kill(board[1], SIGKILL);
  children.push_back(Launch(context, work, board, 4).value());
  board[0] = 10;
  for (int i = 0; i < 5; ++i) {
    EXPECT_EQ(children[i].Join(kPatience).value(), 10 + i);
  }
}

TEST(ForkServerTest, ItsChildrenOutliveItAndAnotherTakesItsPlace) {
  CheckThatChildrenOutliveTheirForkServer();
}

TEST_P(LifetimeTest, WorksWithoutPidfdsOrCloseRange) {
  test::Isolated([&] {
    if (!test::ImitateOldKernel()) {
      GTEST_SKIP() << "seccomp is not allowed here";
    }
    CheckThatAGrandchildEndsWithItsParent(context());
    if (GetParam() == StartMethod::kForkServer) {
      CheckThatChildrenOutliveTheirForkServer();
    }
    auto child = Launch(context(), &Hang);
    const int exited = child->PollableFd().value();
    EXPECT_OK(child->RequestStop(kPatience));
    EXPECT_TRUE(test::IsReadable(exited, 60'000));
    EXPECT_EQ(child->exit_info().value().signal, SIGTERM);

    // Only a fork keeps the user's files.
    const Fd stray(fcntl(STDOUT_FILENO, F_DUPFD, 200));
    EXPECT_EQ(Launch(
                  context(), [](int fd) { return fcntl(fd, F_GETFD) >= 0; },
                  stray.get())
                  ->Join(kPatience)
                  .value(),
              GetParam() == StartMethod::kFork);
  });
}

TEST_P(LifetimeTest, APlainForkLaunchesAndOutlivesTheOriginal) {
  const Board board = Board::Make();
  auto original = LaunchClosure(kFork, [&] {
    auto child = Launch(context(), &Hang);
    board[0] = child->pid();
    if (fork() != 0) Hang();
    // Out of the original's group, which this test's own handle will kill.
    setpgid(0, 0);
    const bool inert = absl::IsFailedPrecondition(child->Join());
    auto own =
        Launch(context(), [](const Board& b) { return b.Await(2); }, board);
    board[1] = inert && IsRunning(board[0]) ? 1 : -1;
    board[3] = own->Join(kPatience).value_or(-1);
    _exit(0);
  });
  EXPECT_EQ(board.Await(1), 1);
  EXPECT_OK(original->Stop(absl::ZeroDuration()));
  EXPECT_TRUE(Ends(board[0]));
  board[2] = 9;
  EXPECT_EQ(board.Await(3), 9);
}

TEST_P(LifetimeTest, SharedMemoryGoesWithItsKilledHolders) {
  constexpr int64_t kBytes = 256 << 20;
  for (int round = 0; round < 10; ++round) {
    const Board board = Board::Make();
    auto parent = LaunchClosure(kFork, [&] {
      const Tensor big = Tensor::Zeros({kBytes / 4}, {.shared = true}).value();
      const auto hold = [](const Board& b, int i, const Tensor& shared) {
        shared.values<float>().value()[i] = 1;
        b[i] = getpid();
        Hang();
      };
      auto first = Launch(context(), hold, board, 0, big);
      auto second = Launch(context(), hold, board, 1, big);
      Hang();
    });
    board.Await(0);
    board.Await(1);
    // The kernel says when it frees the file, whatever else the machine does.
    const Fd freed(inotify_init1(IN_CLOEXEC));
    int watched = 0;
    for (const auto& fd : std::filesystem::directory_iterator(
             absl::StrCat("/proc/", parent->pid(), "/fd"))) {
      std::error_code closed;
      const std::string name = read_symlink(fd.path(), closed);
      EXPECT_FALSE(name.starts_with("/dev/shm"));
      struct stat info = {};
      if (stat(fd.path().c_str(), &info) != 0 || info.st_size < kBytes) {
        continue;
      }
      EXPECT_EQ(info.st_nlink, 0) << name;
      watched += inotify_add_watch(freed.get(), fd.path().c_str(),
                                   IN_DELETE_SELF) >= 0;
    }
    ASSERT_EQ(watched, 1);
    EXPECT_FALSE(test::IsReadable(freed.get()));
    kill(board[0], SIGKILL);
    ASSERT_OK(parent->Signal(SIGKILL));
    ASSERT_TRUE(test::IsReadable(freed.get(), 60'000));
  }
}

TEST(ForkTest, NoChildInheritsAHeldLockOrAnotherChildsDescriptors) {
  // Its descriptors other than storages, and a tensor.
  const auto work = [](int size) {
    int count = 0;
    for (const auto& fd :
         std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code closed;
      count += !read_symlink(fd.path(), closed).string().starts_with("/memfd:");
    }
    return std::pair(count,
                     Tensor::Zeros({size}, {.shared = size % 2 == 0}).value());
  };
  const int expected = Launch(kFork, work, 1)->Join(kPatience).value().first;
  std::atomic<bool> stop = false;
  std::vector<std::jthread> senders;
  for (int i = 0; i < 4; ++i) {
    senders.emplace_back([&, i] {
      while (!stop) {
        const Tensor sent =
            Tensor::Zeros({i < 2 ? 16 : 1 << 16}, {.shared = i % 2 == 0})
                .value();
        EXPECT_OK(Launch(
                      {.start_method = StartMethod::kForkServer},
                      [](Tensor t) { return t; }, sent)
                      ->Join(kPatience));
      }
    });
  }
  for (int i = 0; i < 200; ++i) {
    const auto result = Launch(kFork, work, 20'000 + i)->Join(kPatience);
    EXPECT_OK(result);
    if (!result.ok()) break;
    EXPECT_EQ(result->first, expected);
    EXPECT_EQ(result->second.size(), 20'000 + i);
  }
  stop = true;
}

TEST_P(LifetimeTest, LaunchesLeaveNothingBehind) {
  test::Isolated([&] {
    const auto launch_some = [&] {
      const Context capturing = context({.standard_output = Stdio::Capture()});
      for (int i = 0; i < 10; ++i) {
        EXPECT_OK(Launch(capturing, &Square, i)->Join(kPatience));
        EXPECT_FALSE(
            Launch(capturing, [] { raise(SIGKILL); })->Join(kPatience).ok());
        EXPECT_OK(Launch(capturing, &Hang)->PollableFd());
      }
      // A forkserver keeps one child waiting.
      const size_t expected = GetParam() == StartMethod::kForkServer ? 2 : 0;
      EXPECT_TRUE(test::Eventually(
          [&] { return DescendantsOf(getpid()).size() == expected; }));
      return std::tuple(test::DescriptorCount(), test::ThreadCount());
    };
    const auto before = launch_some();
    const int mappings = test::MappingCount();
    EXPECT_EQ(launch_some(), before);
    // The allocator may take an arena or two, and a sanitizer's a few more. A
    // leak would add 30.
    EXPECT_LE(test::MappingCount(), mappings + 20);
  });
}

}  // namespace
}  // namespace tine
