// The options, and the state that a child starts in under every method.

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cfenv>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "gtest/gtest.h"
#include "tine/core/os/fd.h"
#include "tine/launcher/process/fork_server.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using std::filesystem::path;
using test::Fails;
using test::Isolated;
using test::kPatience;

TINE_TEST_SUITE(SurroundingsTest);

std::string Variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value ? value : "unset";
}

path Directory() { return std::filesystem::current_path(); }

uint64_t DescriptorLimit() { return sysconf(_SC_OPEN_MAX); }

void Print(const std::string& output, const std::string& error) {
  std::fputs(output.c_str(), stdout);
  std::fflush(stdout);
  std::fputs(error.c_str(), stderr);
}

std::string ReadInput() {
  std::string text;
  for (int c; (c = std::getchar()) != EOF;) text += static_cast<char>(c);
  return text;
}

TEST_P(SurroundingsTest, AreTheParentsAtLaunch) {
  const path folder = std::filesystem::canonical(test::MakeFolder());
  Isolated([&] {
    // So that the forkserver is older than the changes.
    ASSERT_OK(Launch(context(), &Directory)->Join(kPatience));
    setenv("COLOUR", "red", 1);
    std::filesystem::current_path(folder);
    umask(027);
    test::SetSoftLimit(RLIMIT_NOFILE, 200);
    setpriority(PRIO_PROCESS, 0, 19);
    dup2(Fd(open("log", O_WRONLY | O_CREAT, 0600)).get(), STDERR_FILENO);
    const auto look = [] {
      Print("", "here");
      return std::tuple(Variable("COLOUR"), Directory(), umask(0),
                        DescriptorLimit(), getpriority(PRIO_PROCESS, 0),
                        Variable("TINE_CHILD"));
    };
    EXPECT_EQ(Launch(context(), look)->Join(kPatience).value(),
              std::tuple("red", folder, 027, 200, 19, "unset"));
    EXPECT_EQ(test::ReadFile("log"), "here");
  });
}

TEST_P(SurroundingsTest, FollowTheOptions) {
  const path folder = std::filesystem::canonical(test::MakeFolder());
  const std::vector<int> one_cpu = {test::OwnCpus().back()};
  const auto look = [] {
    return std::tuple(
        Variable("COLOUR"), Variable("PATH"), Directory(), DescriptorLimit(),
        test::OwnCpus(), Variable("OMP_NUM_THREADS"),
        test::ReadFile("/proc/self/comm"), getpriority(PRIO_PROCESS, 0));
  };
  auto child = Launch(
      context({.environment = {{"COLOUR", "a=b"}, {"PATH", std::nullopt}},
               .directory = folder,
               .limits = {{RLIMIT_NOFILE, 99}},
               .cpus = one_cpu,
               .threads = 3,
               .name = "a-name-of-over-15-bytes",
               .priority = 19}),
      look);
  EXPECT_EQ(child->Join(kPatience).value(),
            std::tuple("a=b", "unset", folder, 99, one_cpu, "3",
                       "a-name-of-over-\n", 19));
}

TEST(CommandTest, FollowsTheOptions) {
  const path folder = std::filesystem::canonical(test::MakeFolder());
  test::WriteFile(folder / "in", "input\n");
  test::WriteFile(folder / "passed", "passed\n");
  const Fd passed(open((folder / "passed").c_str(), O_RDONLY | O_CLOEXEC));
  auto command = LaunchCommand(
      {.process = {.environment = {{"COLOUR", "red"}},
                   .directory = folder,
                   .limits = {{RLIMIT_NOFILE, 99}},
                   .cpus = {test::OwnCpus().back()},
                   .standard_input = Stdio::File(folder / "in"),
                   .standard_output = Stdio::Capture(),
                   .standard_error = Stdio::SameAsOutput(),
                   .priority = 19,
                   .descriptors = {{3, passed.get()}}}},
      {"sh", "-c",
       "echo $COLOUR >&2; pwd -P; ulimit -n; nproc; nice; cat; cat <&3"});
  EXPECT_OK(command->Join(kPatience));
  EXPECT_EQ(command->captured_output().text,
            "red\n" + folder.string() + "\n99\n1\n19\ninput\npassed\n");
}

TEST_P(SurroundingsTest, BadOptionsAreRefusedAtLaunch) {
  const std::vector<ProcessOptions> invalid = {
      {.environment = {{"A=B", "c"}}},
      {.limits = {{-1, 0}}},
      {.limits = {{RLIMIT_CPU, 2, 1}}},
      {.cpus = {100'000}},
      {.standard_input = Stdio::Capture()},
      {.standard_output = Stdio::SameAsOutput()},
      {.threads = -1},
      {.priority = 20},
      {.descriptors = {{1, 2}}},
      {.descriptors = {{5, -1}}},
      {.descriptors = {{INT_MAX, 2}}}};
  for (const ProcessOptions& options : invalid) {
    EXPECT_TRUE(
        Fails(Launch(context(options), &Directory), Code::kInvalidArgument))
        << &options - invalid.data();
  }
  EXPECT_TRUE(Fails(Launch(context({.directory = "/no/where"}), &Directory),
                    Code::kNotFound, "/no/where"));
  EXPECT_TRUE(Fails(
      Launch(context({.standard_output = Stdio::File("/no/log")}), &Directory),
      Code::kNotFound, "/no/log"));
}

TEST_P(SurroundingsTest, PassedDescriptorsTakeNumbersThatTineWasUsing) {
  int ends[2];
  ASSERT_EQ(pipe2(ends, O_CLOEXEC), 0);
  const Fd reader(ends[0]);
  const Fd writer(ends[1]);
  ProcessOptions options;
  for (int number = 3; number < 40; ++number) {
    options.descriptors[number] = writer.get();
  }
  const auto write_all = [](Tensor shared) {
    for (int number = 3; number < 40; ++number) {
      if (write(number, "x", 1) != 1) std::abort();
    }
    return shared;
  };
  const Tensor shared = Tensor::Zeros({1 << 20}, {.shared = true}).value();
  ASSERT_OK(Launch(context(options), write_all, shared)->Join(kPatience));
  char bytes[64];
  EXPECT_EQ(read(reader.get(), bytes, sizeof bytes), 37);
}

TEST_P(SurroundingsTest, ALimitRaisedAfterTheForkServerStartedApplies) {
  Isolated([&] {
    test::SetSoftLimit(RLIMIT_NOFILE, 64);
    ASSERT_OK(Launch(context(), &Directory)->Join(kPatience));
    test::SetSoftLimit(RLIMIT_NOFILE, 1000);
    std::vector<Fd> files;
    for (int i = 0; i < 100; ++i) files.emplace_back(dup(STDOUT_FILENO));
    auto child = Launch(
        context({.descriptors = {{500, STDOUT_FILENO}}}),
        [](const std::vector<Fd>& all) { return all.size(); }, files);
    EXPECT_EQ(child->Join(kPatience).value(), 100);
  });
}

TEST_P(SurroundingsTest, StreamsGoToFiles) {
  const path log = test::MakeFolder() / "log";
  test::WriteFile(log, "old");
  EXPECT_OK(Launch(context({.standard_output = Stdio::File(log),
                            .standard_error = Stdio::SameAsOutput()}),
                   &Print, "a", "b")
                ->Join(kPatience));
  EXPECT_OK(Launch(context({.standard_output = Stdio::Null(),
                            .standard_error = Stdio::Append(log)}),
                   &Print, "c", "d")
                ->Join(kPatience));
  EXPECT_EQ(test::ReadFile(log), "abd");
}

TEST_P(SurroundingsTest, CaptureKeepsTheStartAndNeverBlocksTheChild) {
  auto child = Launch(context({.standard_output = Stdio::Capture(3),
                               .standard_error = Stdio::Capture()}),
                      &Print, "abc" + std::string(2 << 20, 'x'), "oops");
  EXPECT_TRUE(test::Ends(child->pid()));
  EXPECT_OK(child->Join(kPatience));
  EXPECT_EQ(child->captured_output().text, "abc");
  EXPECT_EQ(child->captured_output().dropped, 2 << 20);
  EXPECT_EQ(child->captured_error().text, "oops");
}

TEST_P(SurroundingsTest, InputIsNotWhatTheParentReadAhead) {
  const path folder = test::MakeFolder();
  test::WriteFile(folder / "parent", "parent's");
  test::WriteFile(folder / "child", "child's");
  Isolated([&] {
    dup2(Fd(open((folder / "parent").c_str(), O_RDONLY)).get(), STDIN_FILENO);
    ASSERT_EQ(std::getchar(), 'p');
    auto child = Launch(
        context({.standard_input = Stdio::File(folder / "child")}), &ReadInput);
    EXPECT_EQ(child->Join(kPatience).value(), "child's");
  });
}

TEST_P(SurroundingsTest, ATerminalIsNotInheritedAsInput) {
  Isolated([&] {
    const Fd terminal(posix_openpt(O_RDWR | O_NOCTTY));
    if (!terminal.valid()) {
      GTEST_SKIP() << "No pseudo-terminal can be made here";
    }
    dup2(terminal.get(), STDIN_FILENO);
    EXPECT_EQ(Launch(context(), &ReadInput)->Join(kPatience).value(), "");
  });
}

TEST_P(SurroundingsTest, AParentWithClosedStreamsCanLaunch) {
  Isolated([&] {
    close(STDIN_FILENO);
    close(STDERR_FILENO);
    EXPECT_EQ(Launch(context(), &ReadInput)->Join(kPatience).value(), "");
    EXPECT_OK(Launch(context(), &Print, "", "lost")->Join(kPatience));
  });
}

TEST_P(SurroundingsTest, TheLaunchingThreadsStateStaysBehind) {
  const auto look = [] {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    return std::tuple(sigismember(&blocked, SIGTERM),
                      signal(SIGUSR2, SIG_DFL) == SIG_DFL, std::fegetround(),
                      test::OwnCpus());
  };
  const std::vector<int> cpus = test::OwnCpus();
  Isolated([&] {
    signal(SIGUSR2, [](int) {});
    std::thread([&] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      std::fesetround(FE_UPWARD);
      cpu_set_t one = {};
      CPU_SET(cpus[0], &one);
      sched_setaffinity(0, sizeof one, &one);
      EXPECT_EQ(Launch(context(), look)->Join(kPatience).value(),
                std::tuple(0, true, FE_TONEAREST, cpus));
    }).join();
  });
}

TEST_P(SurroundingsTest, AThreadWithASmallStackLaunchesAChildWithAFullOne) {
  if (test::kSanitized) {
    GTEST_SKIP()
        << "Under a sanitizer, a forked child keeps the thread's stack";
  }
  const auto launch = [](void* context) -> void* {
    auto child = Launch(*static_cast<Context*>(context), []() -> int {
      volatile char frame[2 << 20];
      for (int at = sizeof frame - 1; at >= 0; at -= 1024) frame[at] = 1;
      throw frame[1023];
    });
    EXPECT_TRUE(Fails(child->Join(kPatience), Code::kUnknown, "char"));
    return nullptr;
  };
  Context each = context();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, launch, &each), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_P(SurroundingsTest, ExitInAChildRunsNothingOfTheParents) {
  const path log = test::MakeFolder() / "log";
  Isolated([&] {
    std::atexit([] { Print("the parent's handler", ""); });
    std::FILE* file = std::fopen(log.c_str(), "w");
    std::fputs("once", file);
    auto child = Launch(context({.standard_output = Stdio::Capture()}), [] {
      std::atexit([] { std::fputs("its own", stdout); });
      std::exit(2);
    });
    EXPECT_TRUE(Fails(child->Join(kPatience), Code::kAborted, "code 2"));
    EXPECT_EQ(child->captured_output().text, "its own");
    std::fclose(file);
  });
  EXPECT_EQ(test::ReadFile(log), "once");
}

TEST_P(SurroundingsTest, AForkServerDoesNotGiveRootBack) {
  if (getuid() != 0) GTEST_SKIP() << "Only root can change its user";
  Isolated([&] {
    const ForkServer server = LaunchForkServer(context()).value();
    if (setresuid(54321, 54321, 54321) != 0) {
      GTEST_SKIP() << "There is no other user here";
    }
    EXPECT_EQ(Launch(server.context(), [] { return geteuid(); })
                  ->Join(kPatience)
                  .value(),
              54321);
  });
}

}  // namespace
}  // namespace tine
