// What a host or the program itself may do around a launch: signal the whole
// job, ignore SIGCHLD, or stop or kill a child before it has executed anything.

#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <future>
#include <iostream>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tine/core/os/fd.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/fork_server.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

namespace fs = std::filesystem;
using Code = absl::StatusCode;
using test::Fails;
using test::Isolated;
using test::kPatience;

TINE_TEST_SUITE(HostsTest);

int Square(int x) { return x * x; }

bool KernelKeepsExitStatuses() {
  utsname system{};
  uname(&system);
  return strverscmp(system.release, "6.15") >= 0;
}

TEST_P(HostsTest, ExitStatusesAreExactWhenSigchldIsIgnored) {
  if (!KernelKeepsExitStatuses()) GTEST_SKIP() << "It needs Linux 6.15";
  Isolated([&] {
    signal(SIGCHLD, SIG_IGN);
    // Many times, since a child may end before its parent has run again.
    for (int i = 0; i < 30; ++i) {
      EXPECT_TRUE(Fails(Launch(context(), [] { _exit(7); })->Join(kPatience),
                        Code::kAborted, "code 7"));
      EXPECT_TRUE(
          Fails(Launch(context(), [] { raise(SIGTERM); })->Join(kPatience),
                Code::kAborted, "SIGTERM"));
      EXPECT_OK(LaunchCommand(context(), {"true"})->Join(kPatience));
    }
  });
}

void SignalDescendants(pid_t pid, int signal) {
  for (const pid_t child : test::ChildrenOf(pid)) {
    SignalDescendants(child, signal);
    kill(child, signal);
  }
}

TEST_P(HostsTest, ServersOutlastASignalToTheWholeJob) {
  Isolated([&] {
    const ForkServer server = LaunchForkServer(context()).value();
    const pid_t server_pid = server.pid();
    Pool pool = LaunchPool(context(), {.workers = 1}).value();
    for (const int number : {SIGTERM, SIGUSR1, SIGUSR2}) {
      const pid_t worker = pool.Submit(&getpid).Get(kPatience).value();
      SignalDescendants(getpid(), number);
      // The worker has the program's own disposition, and so dies.
      ASSERT_TRUE(test::Ends(worker));
      EXPECT_EQ(pool.Submit(&Square, 7).Get(kPatience).value(), 49);
      EXPECT_EQ(Launch(server.context(), &getppid)->Join(kPatience).value(),
                server_pid);
    }
  });
}

TEST_P(HostsTest, AServersChildrenGetItsHandlersBack) {
  const auto preload = [] {
    signal(SIGTERM, [](int) { _exit(9); });
    signal(SIGUSR1, SIG_IGN);
  };
  const ForkServer server = LaunchForkServer(context(), preload).value();
  kill(server.pid(), SIGTERM);
  const auto child = [&](int number) {
    return Launch(server.context(), &raise, number)->Join(kPatience);
  };
  EXPECT_TRUE(Fails(child(SIGTERM), Code::kAborted, "code 9"));
  EXPECT_OK(child(SIGUSR1));
  EXPECT_TRUE(Fails(child(SIGUSR2), Code::kAborted, "SIGUSR2"));
}

TEST_P(HostsTest, EachChildGetsTheUmaskOfItsLaunch) {
  Isolated([&] {
    for (const mode_t mask : {022, 077, 077, 0}) {
      umask(mask);
      EXPECT_EQ(Launch(context(), &umask, 0)->Join(kPatience).value(), mask);
      EXPECT_EQ(umask(mask), mask);
    }
  });
}

// Launches `true` while another thread sends it `number` before its exec, which
// a long PATH delays. Gives nothing if the signal came too late to be sure.
std::optional<absl::Status> SignalBeforeExec(int number) {
  std::string path;
  for (int i = 0; i < 30'000; ++i) path += "/-:";
  const fs::path own = fs::read_symlink("/proc/self/exe");
  const auto is_before_exec = [&](pid_t pid) {
    std::error_code gone;
    return fs::read_symlink(absl::StrCat("/proc/", pid, "/exe"), gone) == own;
  };
  std::atomic<bool> launched = false;
  bool in_time = false;
  std::thread signaller([&] {
    while (!launched) {
      for (const pid_t pid : test::ChildrenOf(getpid())) {
        if (!is_before_exec(pid)) continue;
        kill(pid, number);
        in_time = number == SIGKILL || is_before_exec(pid);
        return;
      }
    }
  });
  errno = EPIPE;
  auto command = LaunchCommand(
      {.process = {.environment = {{"PATH", path + "/usr/bin:/bin"}}}},
      {"true"});
  launched = true;
  signaller.join();
  if (!in_time) return std::nullopt;
  return command.ok() ? command->Join(kPatience) : command.status();
}

TEST(ExecTest, AChildThatIsStoppedBeforeItsExecIsContinued) {
  Isolated([] {
    std::optional<absl::Status> status;
    ASSERT_TRUE(test::Eventually(
        [&] { return (status = SignalBeforeExec(SIGSTOP)).has_value(); }));
    EXPECT_OK(*status);
  });
}

TEST(ExecTest, AChildThatIsKilledBeforeItsExecIsReportedAsKilled) {
  Isolated([] {
    std::optional<absl::Status> status;
    ASSERT_TRUE(test::Eventually([&] {
      status = SignalBeforeExec(SIGKILL);
      return status.has_value() && !status->ok();
    }));
    EXPECT_TRUE(Fails(*status, Code::kAborted, "SIGKILL"));
  });
}

// Runs `launch` on a thread whose child hangs in execve, and meanwhile uses
// other children.
void CheckThatAHungExecHoldsUpNothing(absl::Status (*launch)()) {
  const Context spawn{.start_method = StartMethod::kSpawn};
  auto earlier = Launch(spawn, &test::Hang).value();
  std::promise<int> held_up;
  std::future<int> hold = held_up.get_future();
  absl::Status status;
  std::jthread launcher([&] {
    const int listener = test::HoldUpExec();
    held_up.set_value(listener);
    if (listener >= 0) status = launch();
  });
  {
    const Fd listener(hold.get());
    if (!listener.valid()) GTEST_SKIP() << "seccomp is not allowed here";
    ASSERT_TRUE(test::IsReadable(listener.get(), 60'000));
    EXPECT_OK(earlier.Stop(kPatience));
    EXPECT_EQ(Launch(spawn, &Square, 7)->Join(kPatience).value(), 49);
  }
  launcher.join();
  // Had those waited for this launch, it would have run into its own deadline.
  EXPECT_TRUE(Fails(status, Code::kUnimplemented, "execute"));
}

TEST(ExecTest, ASpawnThatHangsHoldsUpNoOtherChild) {
  CheckThatAHungExecHoldsUpNothing([] {
    return Launch({.start_method = StartMethod::kSpawn}, &Square, 1).status();
  });
}

TEST(ExecTest, ACommandThatHangsHoldsUpNoOtherChild) {
  CheckThatAHungExecHoldsUpNothing(
      [] { return LaunchCommand({}, {"true"}).status(); });
}

TEST(ExecTest, AFailureIsReportedWhateverNumbersTheCommandsDescriptorsHave) {
  ProcessOptions options;
  for (int number = 3; number < 100; ++number) options.descriptors[number] = 2;
  // The copies take the numbers up to about 110.
  for (int number = 100; number < 140; ++number) {
    ProcessOptions more = options;
    more.descriptors[number] = more.descriptors[number + 1] = 2;
    EXPECT_TRUE(Fails(LaunchCommand({.process = more}, {"/absent"}),
                      Code::kNotFound, "/absent"));
  }
}

// Prints its text as it is destroyed.
struct Farewell {
  ~Farewell() { std::fputs(text, stdout); }
  const char* text;
};

void AddExitHandlers() {
  std::atexit([] { std::fputs("handler", stdout); });
  static const Farewell farewell{"static, "};
}

void AddParentsExitHandlers() {
  std::atexit([] { std::fputs("the parent's handler", stdout); });
  static const Farewell farewell{"the parent's static"};
  thread_local const Farewell threads_own{"the parent's thread_local"};
}

TEST_P(HostsTest, AChildThatReturnsRunsOnlyItsOwnExitHandlers) {
  // The isolated process is a child too, and runs the parent's at its end.
  Isolated([&] {
    AddParentsExitHandlers();
    const Context capturing = context({.standard_output = Stdio::Capture()});
    const ForkServer server =
        LaunchForkServer(capturing, &AddParentsExitHandlers).value();
    for (const Context& each : {capturing, server.context()}) {
      auto child = Launch(each, [] {
        AddExitHandlers();
        return absl::NotFoundError("its own error");
      });
      EXPECT_TRUE(Fails(child->Join(kPatience), Code::kNotFound));
      EXPECT_EQ(child->captured_output().text, "static, handler");
      EXPECT_EQ(child->exit_info().value().exit_code, 1);
    }
  });
}

TEST_P(HostsTest, AWorkerRunsItsExitHandlersWhenItsPoolCloses) {
  const fs::path log = test::MakeFolder() / "log";
  Pool pool =
      LaunchPool(context({.standard_output = Stdio::File(log)}), {.workers = 1})
          .value();
  EXPECT_OK(pool.Submit(&AddExitHandlers).Get(kPatience));
  EXPECT_EQ(test::ReadFile(log), "");
  EXPECT_OK(pool.Close());
  EXPECT_EQ(test::ReadFile(log), "static, handler");
}

TEST_P(HostsTest, AChildDoesNotReadWhatItsParentHadReadAhead) {
  const fs::path folder = test::MakeFolder();
  test::WriteFile(folder / "parent", "one two");
  test::WriteFile(folder / "child", "own");
  Isolated([&] {
    ASSERT_NE(std::freopen((folder / "parent").c_str(), "r", stdin), nullptr);
    std::ios::sync_with_stdio(false);
    const auto read_word = [] {
      std::string word;
      std::cin >> word;
      return word;
    };
    EXPECT_EQ(read_word(), "one");
    EXPECT_EQ(Launch(context({.standard_input = Stdio::File(folder / "child")}),
                     read_word)
                  ->Join(kPatience)
                  .value(),
              "own");
    EXPECT_EQ(read_word(), "two");
  });
}

TEST(ForkTest, AChildDoesNotInheritItsLaunchersCancellation) {
  Isolated([] {
    static const test::Board board = test::Board::Make();
    // It comes as the fork begins, where nothing acts on it.
    pthread_atfork([] { pthread_cancel(pthread_self()); }, nullptr, nullptr);
    static absl::StatusOr<Process<void>> child;
    std::thread([] {
      child = LaunchClosure({.start_method = StartMethod::kFork}, [] {
        usleep(1);
        board[0] = 1;
      });
    }).join();
    EXPECT_OK(child->Join(kPatience));
    EXPECT_EQ(board[0].load(), 1);
  });
}

TEST_P(HostsTest, AChildThatClosesItsSocketSaysSoAndSendsNothingElsewhere) {
  const auto close_all = [] {
    for (int fd = 3; fd < 256; ++fd) close(fd);
    // Whatever was sent to one of these would come back as a success.
    for (int ends[2] = {}; ends[1] < 64;) {
      if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) return;
    }
  };
  auto child = Launch(context({.standard_error = Stdio::Capture()}), close_all);
  EXPECT_TRUE(Fails(child->Join(kPatience), Code::kAborted, "code 1"));
  EXPECT_TRUE(child->captured_error().text.starts_with(
      "tine: a child closed a descriptor"));
}

}  // namespace
}  // namespace tine
