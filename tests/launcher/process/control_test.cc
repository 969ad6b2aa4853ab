// What a scheduler does to its children: streams, memory limits, graceful stops
// and stack traces.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/process/internal/parent/oom_kills.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/support/support.h"
#include "tine/tine.h"

namespace tine {
namespace {

using test::Board;
using test::Fails;
using test::kPatience;
using Code = absl::StatusCode;

TINE_TEST_SUITE(StreamsTest);

ProcessOptions AllPipes() {
  return {.standard_input = Stdio::Pipe(),
          .standard_output = Stdio::Pipe(),
          .standard_error = Stdio::Pipe()};
}

std::string Pattern(size_t size) {
  std::string text = "0123456789abcdefghi";
  while (text.size() < size) text += text;
  return text.substr(0, size);
}

void CopyToBoth() {
  char chunk[4096];
  for (ssize_t size; (size = read(0, chunk, sizeof chunk)) > 0;) {
    std::fwrite(chunk, 1, size, stdout);
    std::fwrite(chunk, 1, size, stderr);
  }
}

TEST(CommandStreamsTest, AHundredMebibytesPassThroughCat) {
  const std::string input = Pattern(100 << 20);
  auto cat = LaunchCommand({.process = AllPipes()}, {"cat"}).value();
  EXPECT_TRUE(cat.Communicate(input, kPatience).value().output == input);
  EXPECT_OK(cat.Join(kPatience));
}

TEST_P(StreamsTest, CommunicateDrainsBothStreamsAndGoesOnAfterATimeout) {
  const std::string input = Pattern(1 << 20);
  auto child = Launch(context(AllPipes()), &CopyToBoth).value();
  // A later child must not hold the pipes open.
  const auto sibling = Launch(context(), &test::Hang).value();
  EXPECT_TRUE(Fails(child.Communicate(input, absl::ZeroDuration()),
                    Code::kDeadlineExceeded));
  const PipedText text = child.Communicate(input, kPatience).value();
  EXPECT_TRUE(text.output == input && text.error == input);
  EXPECT_OK(child.Join(kPatience));
  EXPECT_TRUE(Fails(child.Communicate(), Code::kFailedPrecondition, "Pipe"));
}

TEST_P(StreamsTest, AfterATimeoutNoInputMeansTheRestOfTheFirst) {
  const std::string input = Pattern(1 << 20);
  auto child = Launch(context(AllPipes()), &CopyToBoth).value();
  EXPECT_TRUE(Fails(child.Communicate(input, absl::ZeroDuration()),
                    Code::kDeadlineExceeded));
  EXPECT_TRUE(Fails(child.Communicate("other"), Code::kInvalidArgument));
  EXPECT_TRUE(child.Communicate("", kPatience).value().output == input);
}

TEST_P(StreamsTest, OneChildsOutputIsAnothersInputUntilThatEnds) {
  auto yes = LaunchCommand({.process = {.standard_output = Stdio::Pipe(),
                                        .standard_error = Stdio::Null()}},
                           {"yes"})
                 .value();
  const Stdio lines = Stdio::Descriptor(yes.OutputFd().value());
  auto head = Launch(context({.standard_input = lines}), [] {
                return std::getchar();
              }).value();
  yes.CloseOutput();
  EXPECT_EQ(head.Join(kPatience).value(), 'y');
  EXPECT_TRUE(Fails(yes.Join(kPatience), Code::kAborted));
}

TEST_P(StreamsTest, AChildThatReadsNothingRaisesNoSignal) {
  auto child = Launch(context(AllPipes()), [] { std::puts("bye"); }).value();
  EXPECT_EQ(child.Communicate(Pattern(1 << 20), kPatience)->output, "bye\n");
}

TEST_P(StreamsTest, PipesCanBeStreamed) {
  auto child = Launch(context(AllPipes()), &CopyToBoth).value();
  ASSERT_EQ(write(child.InputFd().value(), "x", 1), 1);
  ASSERT_TRUE(test::IsReadable(child.ErrorFd().value(), 60'000));
  child.CloseInput();
  ASSERT_OK(child.Join(kPatience));
  char byte = 0;
  EXPECT_EQ(read(child.OutputFd().value(), &byte, 1), 1);
  EXPECT_EQ(byte, 'x');
  EXPECT_TRUE(Fails(child.InputFd(), Code::kFailedPrecondition));
}

TEST_P(StreamsTest, ADescriptorIsCopiedAndChecked) {
  const std::filesystem::path path = test::MakeFolder() / "out";
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  const Stdio stream = Stdio::Descriptor(file.get());
  const auto greet = [] { std::puts("hello"); };
  ASSERT_OK(Launch(context({.standard_output = stream}), greet)->Join());
  EXPECT_EQ(test::ReadFile(path), "hello\n");
  EXPECT_TRUE(Fails(Launch(context({.standard_input = stream}), greet),
                    Code::kInvalidArgument, "reading"));
  EXPECT_TRUE(
      Fails(Launch(context({.standard_output = Stdio::Descriptor(-1)}), greet),
            Code::kInvalidArgument));
  EXPECT_TRUE(
      Fails(Launch(context({.standard_input = Stdio::Prefixed()}), greet),
            Code::kInvalidArgument));
  EXPECT_TRUE(Fails(LaunchPool(context(AllPipes())), Code::kInvalidArgument));
}

TEST_P(StreamsTest, TheTailIsKept) {
  for (const size_t limit : {0, 100, 50'000, 1 << 20}) {
    const std::string text = Pattern(300'000);
    auto child = Launch(
        context({.standard_output = Stdio::CaptureTail(limit)}),
        [](const std::string& all) { std::fputs(all.c_str(), stdout); }, text);
    ASSERT_OK(child->Join(kPatience));
    const CapturedText tail = child->captured_output();
    EXPECT_EQ(tail.dropped, text.size() - std::min(limit, text.size()));
    EXPECT_TRUE(tail.text == text.substr(tail.dropped));
  }
}

constexpr int kLines = 40;

std::string LineOf(int index, int number) {
  return absl::StrCat(index, " ", number, " ", Pattern(number * 150));
}

// In pieces, and with no newline after the last.
void PrintLines(int index) {
  for (int number = 0; number < kLines; ++number) {
    const std::string line = (number > 0 ? "\n" : "") + LineOf(index, number);
    for (const std::string& part : {line.substr(0, 3), line.substr(3)}) {
      EXPECT_EQ(write(1, part.data(), part.size()), std::ssize(part));
    }
  }
}

void RunPrefixed(StartMethod method, bool as_group, int count) {
  const Context context{method, {.standard_output = Stdio::Prefixed("w")}};
  if (as_group) {
    const auto print = [](Rank rank) { PrintLines(rank.index); };
    EXPECT_OK(LaunchGroup(context, count, print)->Join(kPatience));
    return;
  }
  Pool<> pool = LaunchPool(context, {.workers = count}).value();
  for (int i = 0; i < count; ++i) pool.Submit({.worker = i}, &PrintLines, i);
  EXPECT_OK(pool.Close(kPatience));
}

// The parent's own output is a pipe, which fills up.
TEST_P(StreamsTest, PrefixedLinesOfManyWorkersAndRanksNeverInterleave) {
  for (const bool as_group : {false, true}) {
    const int count = as_group || test::kSanitized ? 4 : 50;
    auto parent =
        Launch({StartMethod::kSpawn, {.standard_output = Stdio::Pipe()}},
               &RunPrefixed, GetParam(), as_group, count)
            .value();
    const std::string output = parent.Communicate("", kPatience)->output;
    ASSERT_OK(parent.Join(kPatience));
    std::map<int, int> seen;
    for (const auto line : absl::StrSplit(output, '\n', absl::SkipEmpty())) {
      const int index = std::stoi(std::string(line.substr(3, 5)));
      ASSERT_TRUE(line == absl::StrCat("[w ", index, "] ",
                                       LineOf(index, seen[index]++)))
          << line.substr(0, 80);
    }
    for (int i = 0; i < count; ++i) EXPECT_EQ(seen[i], kLines);
  }
}

// Exits while a worker prints without end, to both streams.
void ExitAmidLongLines(StartMethod method, const Event& leave) {
  const Context context{method,
                        {.standard_output = Stdio::Prefixed("w"),
                         .standard_error = Stdio::Prefixed("w")}};
  Pool<> pool = LaunchPool(context, {.workers = 1}).value();
  pool.Submit([] {
    for (int fd = 1; true; fd = 3 - fd) {
      const std::string line = std::string(9000, fd == 1 ? 'o' : 'e') + "\n";
      if (write(fd, line.data(), line.size()) < 0) return;
    }
  });
  EXPECT_OK(leave.Wait(kPatience));
  std::exit(5);
}

TEST_P(StreamsTest, BothPrefixedStreamsShareASlowPipeAndLetTheParentExit) {
  const Event leave = MakeEvent().value();
  auto parent = Launch({StartMethod::kSpawn,
                        {.standard_output = Stdio::Pipe(),
                         .standard_error = Stdio::SameAsOutput()}},
                       &ExitAmidLongLines, GetParam(), leave)
                    .value();
  const int fd = parent.OutputFd().value();
  std::string output;
  for (char chunk[1000]; output.size() < (64 << 20);) {
    ASSERT_TRUE(test::Eventually([&] { return test::IsReadable(fd, 10); }));
    const ssize_t size = read(fd, chunk, sizeof chunk);
    if (size <= 0) break;
    output.append(chunk, size);
    if (output.size() > (2 << 20)) ASSERT_OK(leave.Set());
  }
  EXPECT_TRUE(Fails(parent.Join(kPatience), Code::kAborted, "code 5"));
  std::set<std::string_view> kinds =
      absl::StrSplit(output, '\n', absl::SkipEmpty());
  // A whole line repeats one letter.
  std::erase_if(kinds, [](std::string_view line) {
    return line.starts_with("[w 0] ") &&
           line.find_first_not_of(line.back(), 6) == std::string_view::npos;
  });
  EXPECT_EQ(kinds.size(), 0);
  EXPECT_GT(output.size(), 2 << 20);
}

TINE_TEST_SUITE(MemoryLimitTest);

constexpr size_t kLimit = 64 << 20;

size_t Allocate(size_t bytes) { return std::string(bytes, 'x').size(); }

TEST_P(MemoryLimitTest, AFunctionPastItFails) {
  if (test::kSanitized) {
    GTEST_SKIP() << "A sanitizer aborts when memory runs out";
  }
  const Context limited = context({.memory_limit = kLimit});
  EXPECT_OK(Launch(limited, &Allocate, kLimit / 2)->Join(kPatience));
  EXPECT_TRUE(Fails(Launch(limited, &Allocate, 2 * kLimit)->Join(kPatience),
                    Code::kResourceExhausted, "64 MiB"));
}

// tests/hosts/gvisor runs this where the system ignores RLIMIT_DATA.
TEST_P(MemoryLimitTest, IsRefusedWhereItWouldNotHold) {
  if (test::kSanitized) {
    GTEST_SKIP() << "A sanitizer aborts when memory runs out";
  }
  auto child = Launch(context({.memory_limit = kLimit}), &Allocate, 2 * kLimit);
  const absl::Status status = child.value().Join(kPatience).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status) ||
              Fails(status, Code::kUnimplemented, "RLIMIT_DATA"))
      << status;
}

TEST_P(MemoryLimitTest, ATaskPastItFailsAloneAndSharedWeightsDoNotCount) {
  if (test::kSanitized) {
    GTEST_SKIP() << "A sanitizer aborts when memory runs out";
  }
  // The parent's memory and the setup's tensors do not count either.
  const std::string ballast(2 * kLimit, 'x');
  const Tensor weights = Tensor::Zeros({kLimit / 2}).value();
  Pool<Tensor> pool = LaunchPool(
                          context({.memory_limit = kLimit}), {.workers = 1},
                          [](Tensor own) { return own; }, weights)
                          .value();
  const pid_t worker = pool.Submit(&getpid).Get(kPatience).value();
  const auto make_tensor = [] { return Tensor::Empty({kLimit}).status(); };
  const auto as_a_library_would = [] {
    if (mmap(nullptr, 2 * kLimit, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
             0) == MAP_FAILED) {
      throw std::runtime_error("can't allocate");
    }
  };
  for (const absl::Status& status :
       {pool.Submit(&Allocate, 2 * kLimit).Get(kPatience).status(),
        pool.Submit(make_tensor).Get(kPatience),
        pool.Submit(as_a_library_would).Get(kPatience)}) {
    EXPECT_TRUE(Fails(status, Code::kResourceExhausted, "64 MiB"));
  }
  const auto use = [](const Tensor&, const Tensor&, int) {
    return Allocate(kLimit / 2);
  };
  EXPECT_OK(pool.Submit(use, Freeze(weights).value(), 0).Get(kPatience));
  EXPECT_TRUE(Fails(pool.Submit([] { throw std::runtime_error("x"); }).Get(),
                    Code::kUnknown));
  EXPECT_EQ(pool.Submit(&getpid).Get(kPatience).value(), worker);
  EXPECT_EQ(ballast.find('y'), std::string::npos);
  EXPECT_TRUE(Fails(Launch(context({.memory_limit = 200}), &getpid),
                    Code::kInvalidArgument, "bytes"));
}

TEST(CommandMemoryLimitTest, IsItsLimitOnData) {
  auto shell = LaunchCommand(
      {.process = {.standard_output = Stdio::Pipe(), .memory_limit = kLimit}},
      {"sh", "-c", "ulimit -d"});
  EXPECT_EQ(shell->Communicate("", kPatience)->output, "65536\n");
}

TEST(CommandMemoryLimitTest, YieldsToALowerHardLimit) {
  if (test::kSanitized) GTEST_SKIP() << "A sanitizer needs terabytes of data";
  const auto ask = []() -> absl::StatusOr<std::string> {
    TINE_ASSIGN_OR_RETURN(
        auto shell, LaunchCommand({.process = {.standard_output = Stdio::Pipe(),
                                               .memory_limit = 64 * kLimit}},
                                  {"sh", "-c", "ulimit -d"}));
    return shell.Communicate("", kPatience)->output;
  };
  const Context limited{StartMethod::kSpawn,
                        {.limits = {{RLIMIT_DATA, 1 << 30, 1 << 30}}}};
  EXPECT_EQ(Launch(limited, ask)->Join(kPatience).value(), "1048576\n");

  ProcessOptions both = limited.process;
  both.standard_output = Stdio::Pipe();
  both.memory_limit = 64 * kLimit;
  auto shell = LaunchCommand({.process = both}, {"sh", "-c", "ulimit -d"});
  EXPECT_EQ(shell->Communicate("", kPatience)->output, "1048576\n");
}

TEST_P(MemoryLimitTest, AKillAsTheCgroupsCountRisesIsReportedAsThat) {
  for (const bool version2 : {true, false}) {
    const std::filesystem::path root = test::MakeFolder();
    std::filesystem::create_directories(root / "proc/self");
    std::filesystem::create_directories(root / "cg/job");
    test::WriteFile(root / "proc/self/cgroup",
                    version2 ? "0::/job\n" : "4:memory:/job\n");
    test::WriteFile(root / "proc/self/mountinfo",
                    absl::StrCat("30 22 0:26 / /cg rw - ",
                                 version2 ? "cgroup2 none rw\n"
                                          : "cgroup none rw,memory\n"));
    const auto set_count = [&](int count) {
      test::WriteFile(
          root / "cg/job" / (version2 ? "memory.events" : "memory.oom_control"),
          absl::StrCat("oom_kill_disable 0\noom 9\noom_kill ", count, "\n"));
    };
    const auto use_root = [](const std::string& folder) {
      const internal::Reactor::Lock lock = internal::Reactor::Acquire();
      internal::OomKills::Get() = internal::OomKills(folder);
    };
    set_count(5);
    use_root(root);
    std::vector<Process<void>> children;
    children.reserve(4);
    for (int i = 0; i < 4; ++i) {
      children.push_back(Launch(context(), &test::Hang).value());
    }
    const auto is_blamed = [](Process<void>& child, bool by_tine = false) {
      EXPECT_TRUE(by_tine ? child.Signal(SIGKILL).ok()
                          : kill(child.pid(), SIGKILL) == 0);
      const bool says =
          absl::StrContains(child.Join(kPatience).message(), "out-of-memory");
      EXPECT_EQ(child.exit_info().value().out_of_memory, says);
      return says;
    };
    EXPECT_FALSE(is_blamed(children[0]));
    set_count(6);
    EXPECT_FALSE(is_blamed(children[1], /*by_tine=*/true));
    EXPECT_TRUE(is_blamed(children[2]));
    EXPECT_FALSE(is_blamed(children[3])) << "One kill explains one death";
    use_root("");
  }
}

TEST(ByteSizeTest, ReadsWhatPeopleWrite) {
  ByteSize size;
  std::string error;
  for (const auto& [text, bytes] :
       std::map<std::string, uint64_t>{{"0", 0},
                                       {"1048576", 1 << 20},
                                       {" 512 MiB ", 512 << 20},
                                       {"1.5g", 3 << 29},
                                       {"2KB", 2048}}) {
    EXPECT_TRUE(AbslParseFlag(text, &size, &error) && size.bytes == bytes)
        << text;
  }
  for (const char* text :
       {"", "G", "-1M", "nan", "inf", "1X", "1e30", "1,5G"}) {
    EXPECT_FALSE(AbslParseFlag(text, &size, &error)) << text;
  }
}

TINE_TEST_SUITE(GracefulStopTest);

constexpr char kSignalsHeldBack[] =
    "After a fork beside threads, TSan runs no handler during a blocking call";
bool HoldsSignalsBack(StartMethod method) {
  return test::kThreadSanitizer && method == StartMethod::kFork;
}

// Counts itself on the board, and gives 7 once it is asked to stop.
absl::StatusOr<int> WorkUntilAsked(const Board& board, bool polls) {
  TINE_RETURN_IF_ERROR(HandleStopRequests());
  if (StopRequested()) return -1;
  ++board[0];
  if (!polls) return test::Eventually(&StopRequested) ? 7 : -2;
  TINE_ASSIGN_OR_RETURN(const int fd, StopRequestFd());
  return test::Eventually([&] { return test::IsReadable(fd, 10); }) ? 7 : -2;
}

TEST_P(GracefulStopTest, AChildsResultWithinTheGraceIsDelivered) {
  if (HoldsSignalsBack(GetParam())) GTEST_SKIP() << kSignalsHeldBack;
  for (const bool polls : {false, true}) {
    const Board board = Board::Make();
    auto child = Launch(context(), &WorkUntilAsked, board, polls).value();
    board.Await(0);
    ASSERT_OK(polls ? child.Signal(SIGTERM) : child.Stop(kPatience));
    EXPECT_EQ(child.Join(kPatience).value(), 7);
  }
}

TEST_P(GracefulStopTest, APoolDeliversOnlyTheRunningTasksThatHandleIt) {
  if (HoldsSignalsBack(GetParam())) GTEST_SKIP() << kSignalsHeldBack;
  const Board board = Board::Make();
  Pool<> pool = LaunchPool(context(), {.workers = 2}).value();
  const auto saves = pool.Submit({.worker = 0}, &WorkUntilAsked, board, true);
  const auto queued = pool.Submit({.worker = 0}, &getpid);
  const auto plain = pool.Submit({.worker = 1}, &test::Hang);
  board.Await(0);
  ASSERT_OK(pool.Stop(kPatience));
  EXPECT_EQ(saves.Get(absl::ZeroDuration()).value(), 7);
  EXPECT_TRUE(Fails(queued.Get(absl::ZeroDuration()), Code::kCancelled));
  EXPECT_TRUE(Fails(plain.Get(absl::ZeroDuration()), Code::kCancelled));
}

TEST_P(GracefulStopTest, AWorkerThatIsAskedDuringItsSetupExitsAfterIt) {
  if (HoldsSignalsBack(GetParam())) GTEST_SKIP() << kSignalsHeldBack;
  const Board board = Board::Make();
  std::vector<WorkerExit> exits;
  const auto note = [&](const WorkerExit& exit) { exits.push_back(exit); };
  auto pool = LaunchPool(context(), {.workers = 1, .on_worker_exit = note},
                         &WorkUntilAsked, board, true)
                  .value();
  board.Await(0);
  ASSERT_OK(pool.Stop(kPatience));
  ASSERT_EQ(exits.size(), 1);
  EXPECT_TRUE(exits[0].requested);
  EXPECT_EQ(exits[0].exit.exit_code, 0);
}

TEST_P(GracefulStopTest, ATaskThatOutlastsTheGraceIsCancelledAndNotRetried) {
  const Board board = Board::Make();
  Pool<> pool = LaunchPool(context(), {.workers = 1, .retries = 3}).value();
  const auto stubborn = pool.Submit(
      [](const Board& own) {
        HandleStopRequests().IgnoreError();
        ++own[0];
        test::Hang();
      },
      board);
  board.Await(0);
  ASSERT_OK(pool.Stop(absl::Milliseconds(20)));
  EXPECT_TRUE(Fails(stubborn.Get(absl::ZeroDuration()), Code::kCancelled));
}

TEST_P(GracefulStopTest, AFaultDuringTheGraceIsACrash) {
  const Board board = Board::Make();
  Pool<> pool =
      LaunchPool(context({.limits = {{RLIMIT_CORE, 0}}}), {.workers = 1})
          .value();
  const auto faulty = pool.Submit(
      [](const Board& own) {
        if (WorkUntilAsked(own, false).ok()) std::abort();
      },
      board);
  board.Await(0);
  ASSERT_OK(pool.Stop(kPatience));
  EXPECT_TRUE(Fails(faulty.Get(kPatience), Code::kAborted, "SIGABRT"));
}

TEST_P(GracefulStopTest, AGroupWhoseRanksAllReturnGivesTheirResults) {
  const Board board = Board::Make();
  const auto work = [](Rank, const Board& own) {
    return WorkUntilAsked(own, false);
  };
  auto group = LaunchGroup(context(), 2, work, board).value();
  ASSERT_TRUE(test::Eventually([&] { return board[0] == 2; }));
  ASSERT_OK(group.Stop(kPatience));
  EXPECT_EQ(group.Join(kPatience).value(), std::vector({7, 7}));
}

TINE_TEST_SUITE(ReportsTest);

[[gnu::noinline]] void InnermostCulprit(int how) {
  if (how == SIGSEGV) *static_cast<volatile int*>(nullptr) = 0;  // NOLINT
  if (how == SIGABRT) std::abort();
  test::Hang();
}

[[gnu::noinline]] int CallerOfCulprit(int how) {
  InnermostCulprit(how);
  return 0;
}

testing::AssertionResult NamesCulpritThenCaller(const absl::Status& status) {
  const std::string_view text = status.message();
  const size_t culprit = text.find("::InnermostCulprit(int) (");
  if (culprit != std::string_view::npos &&
      text.find("::CallerOfCulprit(int) (", culprit) !=
          std::string_view::npos &&
      absl::StrContains(text, "\n  #1 ")) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status;
}

Context Tracing(Context context) {
  context.process.limits = {{RLIMIT_CORE, 0}};
  context.process.stack_traces = true;
  return context;
}

TEST_P(ReportsTest, ACrashNamesTheFunctionAndItsCaller) {
  Pool<> pool = LaunchPool(Tracing(context()), {.workers = 1}).value();
  for (const int how : {SIGABRT, SIGSEGV}) {
    // A sanitizer reports the null pointer by itself.
    if (how == SIGSEGV && test::kSanitized) continue;
    for (const absl::Status& status :
         {Launch(Tracing(context()), &CallerOfCulprit, how)->Join().status(),
          pool.Submit(&CallerOfCulprit, how).Get(kPatience).status()}) {
      EXPECT_EQ(FailureOf(status).value().signal, how);
      EXPECT_TRUE(NamesCulpritThenCaller(status));
    }
  }
}

[[gnu::noinline]] int Overflow(int depth) {
  volatile char frame[1024] = {};
  return depth < 0 ? 0 : Overflow(depth + 1) + frame[0];
}

TEST_P(ReportsTest, AStackOverflowIsReported) {
  if (test::kSanitized) GTEST_SKIP() << "A sanitizer reports it by itself";
  Context small = Tracing(context());
  small.process.limits.push_back({RLIMIT_STACK, 4 << 20});
  EXPECT_TRUE(Fails(Launch(small, &Overflow, 0)->Join(kPatience),
                    Code::kAborted, "::Overflow(int) ("));
}

TEST_P(ReportsTest, ACrashOfAnotherThreadHasThatThreadsStack) {
  const auto crash = [] { std::thread(&CallerOfCulprit, SIGABRT).join(); };
  EXPECT_TRUE(NamesCulpritThenCaller(
      Launch(Tracing(context()), crash)->Join(kPatience)));
}

TEST_P(ReportsTest, AWorkerThatGivesNoStackStillTimesOut) {
  const auto block_signals = [] {
    sigset_t all;
    sigfillset(&all);
    return pthread_sigmask(SIG_BLOCK, &all, nullptr);
  };
  auto pool =
      LaunchPool(Tracing(context()), {.workers = 1}, block_signals).value();
  EXPECT_TRUE(
      Fails(pool.Submit({.timeout = absl::Milliseconds(20)}, &test::Hang)
                .Get(kPatience),
            Code::kDeadlineExceeded, "ran past"));
}

TEST_P(ReportsTest, ATimeoutNamesWhereTheWorkerWasStuck) {
  if (HoldsSignalsBack(GetParam())) GTEST_SKIP() << kSignalsHeldBack;
  Pool<> pool =
      LaunchPool(Tracing(context()), {.workers = 1, .retries = 1}).value();
  // On a busy machine the timeout may come before the task has begun.
  absl::Status status;
  EXPECT_TRUE(test::Eventually([&] {
    status =
        pool.Submit({.timeout = absl::Milliseconds(100)}, &CallerOfCulprit, 0)
            .Get(kPatience)
            .status();
    EXPECT_TRUE(Fails(status, Code::kDeadlineExceeded, "ran past"));
    return static_cast<bool>(NamesCulpritThenCaller(status));
  })) << status;
  EXPECT_OK(pool.Submit(&getpid).Get(kPatience));
  EXPECT_EQ(pool.counters().retried + pool.counters().workers_crashed, 0);
}

TEST_P(ReportsTest, ASetupsTimeoutNamesWhereItWasStuck) {
  if (HoldsSignalsBack(GetParam())) GTEST_SKIP() << kSignalsHeldBack;
  absl::Status status;
  EXPECT_TRUE(test::Eventually([&] {
    status =
        LaunchPool(Tracing(context()),
                   {.workers = 1, .setup_timeout = absl::Milliseconds(200)},
                   &CallerOfCulprit, 0)
            ->Submit(&getpid)
            .Get(kPatience)
            .status();
    return static_cast<bool>(NamesCulpritThenCaller(status));
  })) << status;
}

// As Python's faulthandler does, it passes a signal on to the handler before.
void InstallChainingHandler() {
  static struct sigaction earlier;
  struct sigaction own{};
  own.sa_handler = [](int signal) {
    sigaction(signal, &earlier, nullptr);
    raise(signal);
  };
  sigaction(SIGABRT, &own, &earlier);
}

TEST_P(ReportsTest, APreloadsChainingHandlerLetsACrashEnd) {
  const ForkServer server =
      LaunchForkServer(Tracing(context()), &InstallChainingHandler).value();
  const absl::Status status =
      Launch(server.context(), [] { raise(SIGABRT); })->Join(kPatience);
  EXPECT_TRUE(Fails(status, Code::kAborted, "SIGABRT"));
}

TEST_P(ReportsTest, AnErrorShowsNoPlaceInTinesDecoder) {
  const absl::Status status =
      Launch(context(), [] { return absl::NotFoundError("lost"); })->Join();
  EXPECT_EQ(status.ToString(absl::StatusToStringMode::kWithEverything),
            "NOT_FOUND: lost");
}

TEST_P(ReportsTest, APoolTellsOfEachWorkersExit) {
  std::vector<WorkerExit> exits;
  Pool<> pool =
      LaunchPool(context(),
                 {.workers = 1,
                  .on_worker_exit =
                      [&](const WorkerExit& exit) { exits.push_back(exit); }})
          .value();
  const pid_t first = pool.Submit(&getpid).Get(kPatience).value();
  const Outcome<ResultOf<int (*)()>> crash =
      pool.Submit([]() -> int { _exit(3); }).Get(kPatience);
  ASSERT_OK(pool.Submit(&getpid).Get(kPatience));
  ASSERT_OK(pool.Close(kPatience));
  ASSERT_EQ(exits.size(), 2);
  EXPECT_EQ(exits[0].pid, first);
  EXPECT_FALSE(exits[0].requested);
  EXPECT_TRUE(exits[1].requested);
  EXPECT_TRUE(absl::StrCat(exits[0].exit).starts_with("exited with code 3 ("));
  EXPECT_EQ(absl::StrCat(FailureOf(crash.status()).value()),
            absl::StrCat("crashed: process ", first, " exited with code 3"));
  EXPECT_EQ(absl::StrCat(Tensor::Zeros({3, 5}).value()), "float32[3, 5]");
}

}  // namespace
}  // namespace tine
