// SIGTERM and Ctrl-C, in each phase of a job that uses ParseBatchFlags.

#include <fcntl.h>
#include <sys/types.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "tine/launcher/batch/batch.h"
#include "tine/tests/launcher/batch/jobs.h"
#include "tine/tests/support/support.h"

namespace tine::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using Words = std::vector<std::string>;

Process<void> StartCommand(const Words& command) {
  return LaunchCommand({.process = {.standard_output = Stdio::Capture(),
                                    .standard_error = Stdio::SameAsOutput()}},
                       command)
      .value();
}

// The exit status, a colon, and all that the process printed.
std::string Ending(Process<void>& process) {
  process.Join(kPatience).IgnoreError();
  if (!process.exit_info()) return "It still runs";
  return absl::StrCat(process.exit_info()->exit_code, ": ",
                      process.captured_output().text);
}

// Each process comes after its own descendants.
std::vector<pid_t> FamilyOf(pid_t pid) {
  std::vector<pid_t> family;
  for (const pid_t child : ChildrenOf(pid)) {
    for (const pid_t each : FamilyOf(child)) family.push_back(each);
  }
  family.push_back(pid);
  return family;
}

bool HasOpen(pid_t pid, const fs::path& file) {
  std::error_code ignored;
  return std::ranges::any_of(
      fs::directory_iterator(absl::StrCat("/proc/", pid, "/fd"), ignored),
      [&](const fs::path& link) {
        return fs::equivalent(link, file, ignored);
      });
}

// stalling_job over the numbers 0 to 7, of which 5 is the one that may stall.
struct StallingJob {
  explicit StallingJob(StartMethod method) : method(method) {
    WriteFile(root / "model", "weights");
  }

  Process<void> Start(std::string_view stall, Words command = {},
                      const Words& flags = {}) const {
    fs::remove(root / "stalled");
    command.insert(command.end(),
                   {"tests/launcher/batch/stalling_job", "--workers=1",
                    "--batch_size=1", absl::StrCat("--stall=", stall),
                    "--start_method=" + AbslUnparseFlag(method),
                    "--model=" + (root / "model").native(),
                    "--inputs=" + (root / "in").native(),
                    "--output=" + (root / "out").native()});
    command.insert(command.end(), flags.begin(), flags.end());
    Process<void> process = StartCommand(command);
    if (stall.empty()) return process;
    EXPECT_TRUE(Eventually([&] { return fs::exists(root / "stalled"); }));
    if (stall == "batch") {
      const fs::path log = root / "out/.tine-batch/part-0-of-1.log";
      EXPECT_TRUE(Eventually([&] {
        return fs::exists(log) &&
               ReadFile(log).find("4.npy") != std::string::npos;
      }));
    }
    return process;
  }

  StartMethod method;
  fs::path root = Job(8).options.inputs.parent_path();
};

MATCHER_P2(IsStoppedBy, signal, counts, "") {
  const std::string text = arg;
  return text.starts_with(absl::StrCat(128 + signal, ": ")) &&
         testing::Value(text, testing::ContainsRegex(absl::StrCat(
                                  counts, ".*Stopped by ",
                                  signal == SIGINT ? "SIGINT" : "SIGTERM"))) &&
         text.find("Stopped by") == text.rfind("Stopped by") &&
         text.find("crashed") == text.npos && text.find("Failed") == text.npos;
}

constexpr char kNothing[] = "0 succeeded, 0 failed, 0 already done";

TINE_TEST_SUITE(SignalsTest);

TEST_P(SignalsTest, ARunningJobSumsUpEndsItsWorkersAndResumes) {
  for (const int signal : {SIGTERM, SIGINT}) {
    const StallingJob job(GetParam());
    Process<void> run = job.Start("batch");
    const std::vector<pid_t> family = FamilyOf(run.pid());
    kill(run.pid(), signal);
    kill(run.pid(), signal);  // As from `timeout`.
    EXPECT_THAT(Ending(run), IsStoppedBy(signal, "5 succeeded, 0 failed"));
    EXPECT_TRUE(
        Eventually([&] { return std::ranges::none_of(family, IsRunning); }));
    run = job.Start("");
    EXPECT_THAT(Ending(run), HasSubstr("3 succeeded, 0 failed, 5 already"));
  }
}

TEST_P(SignalsTest, ASignalToEveryProcessBlamesNoInput) {
  for (const char* phase : {"main", "setup", "batch"}) {
    Process<void> run = StallingJob(GetParam()).Start(phase);
    for (const pid_t pid : FamilyOf(run.pid())) kill(pid, SIGTERM);
    EXPECT_THAT(Ending(run), IsStoppedBy(SIGTERM, "succeeded, 0 failed"))
        << phase;
  }
}

TEST_P(SignalsTest, ASignalToOneWorkerIsACrash) {
  const StallingJob job(GetParam());
  Process<void> run = job.Start("batch");
  kill(std::stoi(ReadFile(job.root / "pid")), SIGTERM);
  const std::string ending = Ending(run);
  EXPECT_THAT(ending, testing::StartsWith("2: "));
  EXPECT_THAT(ending, testing::ContainsRegex("Failed: 5.npy.*SIGTERM"));
  EXPECT_THAT(ending, HasSubstr("1 worker crashed"));
  EXPECT_THAT(ending, testing::Not(HasSubstr("Stopped by")));
}

TEST_P(SignalsTest, StopsBeforeTheJobAndWhileWorkersStartOrExit) {
  for (const std::string_view phase : {"main", "setup", "exit"}) {
    Process<void> run = StallingJob(GetParam()).Start(phase);
    kill(run.pid(), SIGINT);
    EXPECT_THAT(Ending(run), IsStoppedBy(SIGINT, phase == "exit" ? "8 succeeded"
                                                                 : kNothing));
  }
}

TEST_P(SignalsTest, StopsAsPidOne) {
  const Words unshare = {"unshare", "--map-root-user", "--pid", "--fork",
                         "--mount-proc"};
  Words probe = {"env"};
  probe.insert(probe.end(), unshare.begin(), unshare.end());
  probe.emplace_back("true");
  Process<void> tried = StartCommand(probe);
  if (const std::string ending = Ending(tried); ending != "0: ") {
    GTEST_SKIP() << "No PID namespace can be made here. " << ending;
  }
  for (const std::string_view phase : {"main", "batch"}) {
    Process<void> run = StallingJob(GetParam()).Start(phase, unshare);
    kill(ChildrenOf(run.pid()).at(0), SIGTERM);
    EXPECT_THAT(
        Ending(run),
        IsStoppedBy(SIGTERM, phase == "batch" ? "5 succeeded" : kNothing));
  }
}

TEST_P(SignalsTest, AWorkerGetsFlagsThatCameThroughAPipe) {
  const StallingJob job(GetParam());
  Process<void> run = job.Start(
      "", {"bash", "-c", R"(exec "$@" --flagfile=<(echo --stall=batch))", "-"});
  EXPECT_TRUE(Eventually(
      [&] { return fs::exists(job.root / "stalled") || run.done(); }));
  EXPECT_OK(run.Signal(SIGTERM));
  const std::string ending = Ending(run);
  EXPECT_THAT(ending, IsStoppedBy(SIGTERM, "succeeded, 0 failed"));
  EXPECT_THAT(ending, testing::Not(HasSubstr("flagfile")));
}

TEST(ParentSignalsTest, StopsWhileItReadsAHugeModel) {
  const StallingJob job(StartMethod::kForkServer);
  fs::resize_file(job.root / "model", uint64_t{1} << 40);  // Sparse.
  Process<void> run = job.Start("");
  ASSERT_TRUE(
      Eventually([&] { return HasOpen(run.pid(), job.root / "model"); }));
  kill(run.pid(), SIGTERM);
  EXPECT_THAT(Ending(run), IsStoppedBy(SIGTERM, kNothing));
  fs::remove(job.root / "model");
}

TEST(ParentSignalsTest, StopsWhileAnotherRunHoldsTheRecordsLock) {
  const StallingJob job(StartMethod::kForkServer);
  const fs::path path = job.root / "out/.tine-batch/lock";
  fs::create_directories(path.parent_path());
  const Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_start = off_t{1} << 32;
  lock.l_len = 1;
  ASSERT_EQ(fcntl(file.get(), F_OFD_SETLK, &lock), 0);
  Process<void> run = job.Start("");
  ASSERT_TRUE(Eventually([&] { return HasOpen(run.pid(), path); }));
  kill(run.pid(), SIGTERM);
  EXPECT_THAT(Ending(run), IsStoppedBy(SIGTERM, kNothing));
}

TEST(ParentSignalsTest, ALaterSignalEndsAJobThatCannotStop) {
  Process<void> run = StallingJob(StartMethod::kForkServer).Start("callback");
  EXPECT_TRUE(Eventually([&] {
    kill(run.pid(), SIGINT);
    return !IsRunning(run.pid());
  }));
  EXPECT_EQ(Ending(run), "130: ");
}

TEST(ParentSignalsTest, TheProgramsOwnHandlerStays) {
  Process<void> run = StallingJob(StartMethod::kForkServer)
                          .Start("setup", {}, {"--own_handler"});
  kill(run.pid(), SIGTERM);
  EXPECT_THAT(Ending(run), testing::StartsWith("7: "));
}

TEST_P(SignalsTest, TheLibraryHandlesThemOnlyWhenAsked) {
  const auto run = [](bool asks) {
    if (asks) StopBatchJobsOnSignals();
    Job job(3, {.start_method = StartMethod::kFork});
    job.options.on_progress = [](auto) { raise(SIGTERM); };
    return job.Run().status();
  };
  EXPECT_TRUE(Fails(Launch(context(), run, false)->Join(kPatience),
                    absl::StatusCode::kAborted, "SIGTERM"));
  EXPECT_TRUE(Fails(Launch(context(), run, true)->Join(kPatience),
                    absl::StatusCode::kCancelled, "Stopped by SIGTERM"));
}

}  // namespace
}  // namespace tine::test
