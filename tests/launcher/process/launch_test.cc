// Results, statuses, control of a child, commands and forkservers.

#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/debugging/failure_signal_handler.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/process/fork_server.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using test::Board;
using test::Fails;
using test::Hang;
using test::kPatience;
using testing::HasSubstr;

TINE_TEST_SUITE(LaunchTest);

int Square(int x) { return x * x; }

void IgnoreSigterm(const Board& board) {
  signal(SIGTERM, SIG_IGN);
  board[0] = 1;
  Hang();
}

// Ends a spawned child before it reaches Init.
const bool kReachesMain = [] {
  if (std::getenv("EXIT_BEFORE_MAIN") != nullptr) _exit(3);
  return true;
}();

TEST_P(LaunchTest, ReturnsTheResult) {
  Process<int> child = Launch(context(), &Square, 7).value();
  EXPECT_EQ(child.Join(kPatience).value(), 49);
  EXPECT_EQ(child.exit_info().value().exit_code, 0);
}

TEST_P(LaunchTest, ConvertsArgumentsAsADirectCallDoes) {
  const auto join = [](const std::string& text, std::vector<int> numbers) {
    return text + std::to_string(numbers.at(2));
  };
  EXPECT_EQ(Launch(context(), join, "abc", {1, 2, 3})->Join(kPatience).value(),
            "abc3");
}

TEST_P(LaunchTest, ReportsAnException) {
  auto child = Launch(context(), [] { throw std::runtime_error("no luck"); });
  EXPECT_TRUE(Fails(child->Join(kPatience), absl::StatusCode::kUnknown,
                    "std::runtime_error: no luck"));
}

TEST_P(LaunchTest, ReportsADeath) {
  auto child = Launch(context(), [] { raise(SIGKILL); });
  EXPECT_TRUE(
      Fails(child->Join(kPatience), absl::StatusCode::kAborted, "SIGKILL"));
}

TEST_P(LaunchTest, KeepsAnErrorWhole) {
  absl::Status error = absl::NotFoundError(std::string(100'000, 'x'));
  error.SetPayload("test/detail", absl::Cord("abc"));
  const auto fail = [](absl::Status status) -> absl::StatusOr<int> {
    return status;
  };
  EXPECT_EQ(Launch(context(), fail, error)->Join(kPatience).status(), error);
}

TEST_P(LaunchTest, TellsACrashFromAFunctionThatReportsOne) {
  auto crashed = Launch(context(), [] { raise(SIGKILL); });
  const absl::Status crash = crashed->Join(kPatience);
  const Failure failure = FailureOf(crash).value();
  EXPECT_EQ(failure.kind, Failure::Kind::kCrashed);
  EXPECT_EQ(failure.pid, crashed->pid());
  EXPECT_EQ(failure.signal, SIGKILL);
  EXPECT_THAT(crash.message(), HasSubstr(std::to_string(crashed->pid())));

  const absl::Status passed_on =
      Launch(
          context(), [](absl::Status status) { return status; }, crash)
          ->Join(kPatience);
  EXPECT_TRUE(Fails(passed_on, Code::kAborted, "SIGKILL"));
  EXPECT_FALSE(FailureOf(passed_on).has_value());
}

TEST_P(LaunchTest, ReportsExactExitStatuses) {
  const auto end = [](int code, int number) {
    if (number == 0) std::exit(code);
    signal(number, SIG_DFL);  // A sanitizer handles SIGSEGV.
    raise(number);
  };
  for (const auto& [code, number] :
       {std::pair(0, 0), {255, 0}, {-1, SIGSEGV}, {-1, SIGKILL}}) {
    auto child =
        Launch(context({.limits = {{RLIMIT_CORE, 0}}}), end, code, number);
    EXPECT_TRUE(Fails(child->Join(kPatience), Code::kAborted,
                      number == 0 ? absl::StrCat("code ", code) : "SIG"));
    EXPECT_EQ(child->exit_info().value().exit_code, code);
    EXPECT_EQ(child->exit_info().value().signal, number);
  }
}

TEST(SpawnTest, ReportsAChildThatExitsBeforeReadingLargeArguments) {
  auto child = Launch(
      {.start_method = StartMethod::kSpawn,
       .process = {.environment = {{"EXIT_BEFORE_MAIN", "1"}}}},
      [](const std::string& text) { return text.size(); },
      std::string(8 << 20, 'x'));
  EXPECT_TRUE(Fails(child->Join(kPatience), Code::kAborted, "code 3"));
}

TEST_P(LaunchTest, RefusesANullFunction) {
  EXPECT_TRUE(Fails(Launch(context(), static_cast<void (*)()>(nullptr)),
                    Code::kInvalidArgument));
}

TEST_P(LaunchTest, SharesSharedTensorsAndCopiesPrivateOnes) {
  const auto fill = [](const Tensor& a, const Tensor& b) {
    a.values<float>().value()[0] = 1;
    b.values<float>().value()[0] = 1;
  };
  for (const int64_t size : {4, 1 << 20}) {
    const Tensor shared = Tensor::Zeros({size}, {.shared = true}).value();
    const Tensor own = Tensor::Zeros({size}).value();
    EXPECT_OK(Launch(context(), fill, shared, own)->Join(kPatience));
    EXPECT_EQ(shared.values<float>().value()[0], 1);
    EXPECT_EQ(own.values<float>().value()[0], 0);
  }
}

TEST_P(LaunchTest, RunsAClosureOnlyUnderFork) {
  const std::string captured = "abc";
  auto child = LaunchClosure(
      context(), [&](int count) { return captured.substr(count); }, 1);
  if (GetParam() == StartMethod::kFork) {
    EXPECT_EQ(child->Join(kPatience).value(), "bc");
  } else {
    EXPECT_TRUE(Fails(child, Code::kFailedPrecondition, "kFork"));
  }
}

TEST_P(LaunchTest, ATimeoutLeavesTheChildRunning) {
  const Board board = Board::Make();
  auto child =
      Launch(context(), [](const Board& b) { return b.Await(0); }, board);
  const absl::Status late = child->Join(absl::Milliseconds(5)).status();
  EXPECT_TRUE(Fails(late, Code::kDeadlineExceeded));
  EXPECT_EQ(FailureOf(late).value().kind, Failure::Kind::kTimedOut);
  EXPECT_FALSE(child->done());
  board[0] = 7;
  EXPECT_EQ(child->Join(kPatience).value(), 7);
  EXPECT_EQ(child->Join().value(), 7);
}

TEST_P(LaunchTest, StopsWithSigtermThenSigkill) {
  auto willing = Launch(context(), &Hang);
  EXPECT_OK(willing->Signal(SIGSTOP));
  EXPECT_OK(willing->Stop(kPatience));
  EXPECT_EQ(willing->exit_info().value().signal, SIGTERM);

  const Board board = Board::Make();
  auto stubborn = Launch(context(), &IgnoreSigterm, board);
  board.Await(0);
  EXPECT_OK(stubborn->Stop(absl::Milliseconds(10)));
  EXPECT_EQ(stubborn->exit_info().value().signal, SIGKILL);
  EXPECT_OK(stubborn->Stop());
  EXPECT_OK(stubborn->Signal(SIGTERM));
}

TEST_P(LaunchTest, RequestStopFinishesWithNobodyWaiting) {
  const Board board = Board::Make();
  auto child = Launch(context(), &IgnoreSigterm, board);
  board.Await(0);
  EXPECT_OK(child->RequestStop(absl::Milliseconds(10)));
  EXPECT_TRUE(test::Ends(child->pid()));
}

TEST_P(LaunchTest, DestroyingOrReplacingAHandleReapsItsChild) {
  Process<void> child = Launch(context(), &Hang).value();
  const pid_t first = child.pid();
  child = Launch(context(), &Hang).value();
  const pid_t second = child.pid();
  EXPECT_EQ(kill(first, 0), -1);
  {
    const Process<void> last = std::move(child);
  }
  EXPECT_EQ(kill(second, 0), -1);
}

TEST_P(LaunchTest, ThePollableDescriptorIsLevelTriggered) {
  auto child = Launch(context(), &Hang);
  const int fd = child->PollableFd().value();
  EXPECT_FALSE(test::IsReadable(fd));
  EXPECT_TRUE(Fails(child->Signal(-5), Code::kInvalidArgument));
  EXPECT_OK(child->Signal(SIGUSR1));
  EXPECT_TRUE(test::IsReadable(fd, 60'000));
  EXPECT_TRUE(
      Fails(child->Join(absl::ZeroDuration()), Code::kAborted, "SIGUSR1"));
  EXPECT_TRUE(test::IsReadable(fd));
}

TEST_P(LaunchTest, WaitAnyGivesTheOneThatEnded) {
  std::vector<Process<void>> children;
  EXPECT_TRUE(Fails(WaitAny(children), Code::kInvalidArgument));
  for (int i = 0; i < 3; ++i) {
    children.push_back(Launch(context(), &Hang).value());
  }
  EXPECT_TRUE(
      Fails(WaitAny(children, absl::Milliseconds(1)), Code::kDeadlineExceeded));
  EXPECT_OK(children[1].Signal(SIGKILL));
  EXPECT_EQ(WaitAny(children, kPatience).value(), 1);
}

TEST_P(LaunchTest, ManyThreadsLaunchAndJoinAtOnce) {
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&] {
      for (int i = 0; i < 10; ++i) {
        EXPECT_EQ(Launch(context(), &Square, i)->Join(kPatience).value(),
                  i * i);
      }
    });
  }
}

TEST_P(LaunchTest, ReportsCpuTimeAndPeakMemory) {
  auto child = Launch(context(), [] {
    const std::string memory(48 << 20, 'x');
    while (std::clock() < CLOCKS_PER_SEC / 20) {
    }
    return memory.find('y');
  });
  ASSERT_OK(child->Join(kPatience));
  EXPECT_GE(child->exit_info().value().cpu_time, absl::Milliseconds(40));
  EXPECT_GE(child->exit_info().value().peak_memory_bytes, 46 << 20);
}

TEST_P(LaunchTest, ACrashCarriesAbseilsStackTrace) {
  auto child = Launch(
      context({.limits = {{RLIMIT_CORE, 0}}, .standard_error = Stdio::Null()}),
      [] {
        absl::InstallFailureSignalHandler({.writerfn = &AddToCrashReport});
        AddToCrashReport((std::string(3000, '.') + "\x1b end\n").c_str());
        std::abort();
      });
  const absl::Status crash = child->Join(kPatience);
  EXPECT_TRUE(Fails(crash, Code::kAborted, "killed by SIGABRT"));
  EXPECT_THAT(crash.message(), HasSubstr(" end\n*** SIGABRT received"));
  EXPECT_THAT(crash.message(), HasSubstr("PC: @"));
  EXPECT_THAT(crash.message(), testing::Not(HasSubstr("\x1b")));
}

TEST_P(LaunchTest, ReapsOnlyItsOwnChildren) {
  const pid_t mine = fork();
  if (mine == 0) _exit(5);
  ASSERT_TRUE(test::Ends(mine));
  EXPECT_OK(Launch(context(), &Square, 2)->Join(kPatience));
  int status = 0;
  EXPECT_EQ(waitpid(mine, &status, 0), mine);
  EXPECT_EQ(WEXITSTATUS(status), 5);
}

TEST_P(LaunchTest, DeliversResultsWhenSigchldIsIgnored) {
  test::Isolated([&] {
    signal(SIGCHLD, SIG_IGN);
    EXPECT_EQ(Launch(context(), &Square, 3)->Join(kPatience).value(), 9);
  });
}

TEST(StartMethodTest, ComesFromTheEnvironment) {
  test::Isolated([] {
    unsetenv("TINE_START_METHOD");
    EXPECT_EQ(Context().start_method, StartMethod::kForkServer);
    setenv("TINE_START_METHOD", " Spawn\r\n", 1);
    EXPECT_EQ(Context().start_method, StartMethod::kSpawn);
    setenv("TINE_START_METHOD", "frok", 1);
    EXPECT_TRUE(
        Fails(Launch(Context(), &Square, 1), Code::kInvalidArgument, "frok"));
  });
}

TEST(CommandTest, RunsWithNoShellAndReportsItsExit) {
  const Context context{.process = {.standard_output = Stdio::Capture()}};
  auto echo = LaunchCommand(context, {"printf", "%s|", "$HOME; *", ""});
  EXPECT_OK(echo->Join(kPatience));
  EXPECT_EQ(echo->captured_output().text, "$HOME; *||");

  const absl::Status failed =
      LaunchCommand(context, {"sh", "-c", "exit 4"})->Join(kPatience);
  EXPECT_TRUE(Fails(failed, Code::kAborted, "code 4"));
  EXPECT_EQ(FailureOf(failed).value().exit_code, 4);
  EXPECT_TRUE(Fails(LaunchCommand(context, {}), Code::kInvalidArgument));
  EXPECT_TRUE(
      Fails(LaunchCommand({.process = {.environment = {{"PATH", "/nowhere"}}}},
                          {"sh"}),
            Code::kNotFound));
}

TEST(CommandTest, LeavesNothingOfAProgramThatCannotRun) {
  const std::filesystem::path folder = test::MakeFolder();
  test::WriteFile(folder / "text", "not a program");
  test::Isolated([&] {
    ASSERT_OK(LaunchCommand({}, {"true"})->Join(kPatience));
    const int descriptors = test::DescriptorCount();
    for (int i = 0; i < 100; ++i) {
      EXPECT_TRUE(Fails(LaunchCommand({}, {folder / "missing"}),
                        Code::kNotFound, "/missing"));
      EXPECT_TRUE(Fails(LaunchCommand({}, {folder / "text"}),
                        Code::kPermissionDenied, "/text"));
    }
    EXPECT_EQ(test::DescriptorCount(), descriptors);
    EXPECT_THAT(test::ChildrenOf(getpid()), testing::IsEmpty());
  });
}

int preloaded = 0;
void Preload(int value) { preloaded = value; }
int Preloaded() { return preloaded; }

TEST_P(LaunchTest, AForkServersChildrenInheritWhatItLoaded) {
  const ForkServer server = LaunchForkServer(context(), &Preload, 42).value();
  EXPECT_EQ(Launch(server.context(), &Preloaded)->Join(kPatience).value(), 42);
  EXPECT_EQ(Launch(server.context(), [] { return getppid(); })
                ->Join(kPatience)
                .value(),
            server.pid());
  EXPECT_EQ(preloaded, 0);
}

TEST_P(LaunchTest, AForkServerComesBackUnlessItWasForked) {
  const ForkServer server = LaunchForkServer(context(), &Preload, 42).value();
  kill(server.pid(), SIGKILL);
  auto child = Launch(server.context(), &Preloaded);
  if (GetParam() == StartMethod::kFork) {
    EXPECT_TRUE(Fails(child, Code::kAborted, "cannot be forked again"));
  } else {
    EXPECT_EQ(child.value().Join(kPatience).value(), 42);
  }
}

TEST_P(LaunchTest, AForkServerLastsAsLongAsItsChildren) {
  absl::StatusOr<ForkServer> server = LaunchForkServer(context());
  const pid_t pid = server->pid();
  auto child = Launch(server->context(), &Hang);
  server = absl::CancelledError();
  EXPECT_TRUE(test::IsRunning(pid));
  EXPECT_OK(child->Stop(kPatience));
  EXPECT_EQ(child->exit_info().value().signal, SIGTERM);
  EXPECT_TRUE(test::Eventually([&] { return kill(pid, 0) != 0; }));
}

TEST_P(LaunchTest, ReportsAPreloadThatFailsCrashesOrLeavesAThread) {
  EXPECT_TRUE(
      Fails(LaunchForkServer(context(),
                             [] { return absl::NotFoundError("no model"); }),
            Code::kNotFound, "no model"));
  EXPECT_TRUE(Fails(LaunchForkServer(context(), [] { raise(SIGKILL); }),
                    Code::kAborted, "SIGKILL"));
  // TSan's own threads vary in number after a fork.
  if (!test::kThreadSanitizer) {
    EXPECT_TRUE(
        Fails(LaunchForkServer(context(), [] { std::thread(&Hang).detach(); }),
              Code::kFailedPrecondition, "threads"));
  }
}

TEST(ForkTest, NoFrameIsLostToAnotherThreadDuringTheFork) {
  test::Isolated([] {
    auto other = Launch({.start_method = StartMethod::kFork}, &Hang);
    ASSERT_OK(other->PollableFd());  // Starts the background thread.
    // Gives the server time to say that it is ready before fork returns.
    pthread_atfork(nullptr, [] { usleep(200'000); }, nullptr);
    EXPECT_OK(LaunchForkServer({.start_method = StartMethod::kFork}));
  });
}

void StartNamedThread(const std::string& name) {
  std::thread thread([] {
    while (true) pause();
  });
  pthread_setname_np(thread.native_handle(), name.c_str());
  thread.detach();
}

TEST_P(LaunchTest, AServerNamesTheThreadsThatItRefuses) {
  if (test::kThreadSanitizer) {
    GTEST_SKIP() << "TSan's own threads vary after a fork";
  }
  EXPECT_TRUE(Fails(LaunchForkServer(context(), &StartNamedThread, "uploader"),
                    Code::kFailedPrecondition, "named uploader."));
}

TEST_P(LaunchTest, AServerForksBesideThreadsThatAreSafe) {
  if (test::kThreadSanitizer) {
    GTEST_SKIP() << "TSan's own threads vary after a fork";
  }
  Context allowing = context();
  allowing.process.fork_safe_threads = {"a-name-longer-than-the-kernel-keeps"};
  for (const char* name : {"jemalloc_bg_thd", "a-name-longer-t"}) {
    const absl::StatusOr<ForkServer> server =
        LaunchForkServer(allowing, &StartNamedThread, name);
    ASSERT_OK(server);
    // The thread does not block SIGCHLD, and must not swallow a child's exit.
    for (int i = 0; i < 20; ++i) {
      EXPECT_EQ(Launch(server->context(), &Square, i)->Join(kPatience).value(),
                i * i);
    }
  }
}

}  // namespace
}  // namespace tine
