#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

namespace fs = std::filesystem;

struct Ending {
  int code;
  std::string output;
  std::string error;

  // "RESULT/ATTEMPTS" of the table's row for a job.
  std::string ResultOf(std::string_view job) const {
    for (const std::string_view line : absl::StrSplit(output, '\n')) {
      const std::vector<std::string_view> cells =
          absl::StrSplit(line, "  ", absl::SkipEmpty());
      if (cells.size() < 3 || cells[0] != job) continue;
      return absl::StrCat(absl::StripAsciiWhitespace(cells[1]), "/",
                          absl::StripAsciiWhitespace(cells[2]));
    }
    return output + error;
  }
};

class SchedulerTest : public testing::Test {
 protected:
  Process<void> Start(std::string_view jobs, std::vector<std::string> command,
                      std::vector<ResourceLimit> limits = {}) {
    test::WriteFile(folder_ / "jobs.jsonl", jobs);
    command.insert(command.begin(),
                   {fs::absolute("examples/scheduler"), "jobs.jsonl"});
    return LaunchCommand(
               {.process = {.environment = {{"CUDA_VISIBLE_DEVICES", {}},
                                            {"BUILD_WORKING_DIRECTORY", {}}},
                            .directory = folder_,
                            .limits = std::move(limits),
                            .standard_output = Stdio::Capture(),
                            .standard_error = Stdio::Capture()}},
               command)
        .value();
  }

  static Ending Finish(Process<void> scheduler) {
    scheduler.Join(test::kPatience).IgnoreError();
    return {scheduler.exit_info().value().exit_code,
            scheduler.captured_output().text, scheduler.captured_error().text};
  }

  Ending Schedule(std::string_view jobs, std::vector<std::string> flags = {}) {
    return Finish(Start(jobs, std::move(flags)));
  }

  std::string Read(const fs::path& path) const {
    return fs::exists(folder_ / path) ? test::ReadFile(folder_ / path) : "";
  }

  const fs::path folder_ = test::MakeFolder();
};

TEST_F(SchedulerTest, RunsTheSampleFile) {
  const Ending run = Schedule(test::ReadFile("examples/scheduler_jobs.jsonl"));
  EXPECT_EQ(run.code, 1);
  for (const char* news : {"greet: ok\n", "slow: timed out, ran past 500ms\n",
                           "flaky: attempt 3: failed, exit code 3\n"}) {
    EXPECT_TRUE(absl::StrContains(run.error, news)) << run.error;
  }
  EXPECT_EQ(run.ResultOf("greet"), "ok/1");
  EXPECT_EQ(run.ResultOf("flaky"), "failed/3");
  EXPECT_EQ(run.ResultOf("slow"), "timed out/1");
  EXPECT_TRUE(run.output.ends_with("\n2 ok, 1 failed, 1 timed out\n"));
  EXPECT_EQ(Read("logs/1-greet.log"), "hello, café\n");
  EXPECT_EQ(Read("logs/2-count.log"), "100000\n");
}

TEST_F(SchedulerTest, RetriesIntoOneLogAndGoesOnAfterABadCommand) {
  const Ending run = Schedule(R"(
{"name": "a", "command": ["no-such-program"], "retries": 5}
{"name": "b", "retries": 5, "command": ["sh", "-c", "echo try >&2; ! mkdir d 2>/dev/null"]}
)");
  EXPECT_EQ(run.ResultOf("a"), "failed/0");
  EXPECT_TRUE(absl::StrContains(run.output, "no-such-program"));
  EXPECT_EQ(run.ResultOf("b"), "ok/2");
  EXPECT_EQ(Read("logs/2-b.log"),
            "try\n\n[scheduler] attempt 1: exit code 1\ntry\n");
}

TEST_F(SchedulerTest, PrintsTheTailOfAFailedAttemptAndLimitsMemory) {
  const Ending run = Schedule(R"(
{"name": "a", "retries": 1, "command": ["sh", "-c", "mkdir d && seq 5000; printf 'x\\033\\n'; exit 1"]}
{"name": "b", "command": ["sh", "-c", "ulimit -d"], "memory_limit": "64MiB"}
{"name": "c", "command": ["sh", "-c", "ulimit -d"]}
)",
                              {"--memory_limit=1G"});
  EXPECT_TRUE(absl::StrContains(
      run.error, "a: attempt 1: failed, exit code 1\n  | 4992\n  | 4993\n"))
      << run.error;
  EXPECT_TRUE(absl::StrContains(run.error, "  | 5000\n  | x"));
  EXPECT_TRUE(
      absl::StrContains(run.error, "2: failed, exit code 1\n  | mkdir"));
  EXPECT_FALSE(absl::StrContains(run.error, "\033"));
  EXPECT_EQ(Read("logs/2-b.log"), "65536\n");
  EXPECT_EQ(Read("logs/3-c.log"), "1048576\n");
}

TEST_F(SchedulerTest, RefusesAMemoryLimitThatLacksItsUnit) {
  const Ending run =
      Schedule(R"({"command": ["true"]})", {"--memory_limit=512"});
  EXPECT_EQ(run.code, 2);
  EXPECT_TRUE(absl::StrContains(run.error, "Give a unit")) << run.error;
}

TEST_F(SchedulerTest, AJobsDirectoryDoesNotMoveItsLog) {
  fs::create_directory(folder_ / "sub");
  test::WriteFile(folder_ / "sub/note", "here");
  const Ending run = Schedule(R"(
{"name": "a", "command": ["cat", "note"], "directory": "sub"}
{"name": "b", "command": ["true"], "directory": "missing"}
{"name": "c", "command": ["sh", "-c", "kill -KILL $$"]}
)");
  EXPECT_EQ(Read("logs/1-a.log"), "here");
  EXPECT_EQ(run.ResultOf("b"), "failed/0");
  EXPECT_TRUE(absl::StrContains(run.output, "missing")) << run.output;
  EXPECT_EQ(run.ResultOf("c"), "failed/1");
}

// A folder can be made only once, so a slot that is shared fails a job.
TEST_F(SchedulerTest, NoTwoJobsShareASlot) {
  std::string jobs;
  for (int i = 0; i < 8; ++i) {
    jobs +=
        R"({"gpus": 1, "command": ["sh", "-ec", "g=$CUDA_VISIBLE_DEVICES; )"
        R"(mkdir $g; echo $g; sleep 0.05; rmdir $g"]})"
        "\n"
        R"({"cpus": 3, "command": ["sh", "-ec", "mkdir big; echo )"
        R"(=$CUDA_VISIBLE_DEVICES=$OMP_NUM_THREADS; sleep 0.05; rmdir big"]})"
        "\n";
  }
  const Ending run = Schedule(jobs, {"--cpus=5", "--gpus=4,7"});
  EXPECT_EQ(run.code, 0) << run.output;
  EXPECT_EQ(Read("logs/1-job-1.log"), "4\n");
  EXPECT_EQ(Read("logs/2-job-2.log"), "==3\n");
  EXPECT_EQ(Read("logs/3-job-3.log"), "7\n");
}

TEST_F(SchedulerTest, WaitsForDescriptorsInsteadOfFailingJobs) {
  if (test::kAddressSanitizer) {
    GTEST_SKIP() << "UBSan needs spare descriptors to check a pointer";
  }
  std::string jobs;
  for (int i = 0; i < 40; ++i) jobs += "{\"command\": [\"sleep\", \"0.1\"]}\n";
  const Ending run = Finish(Start(jobs, {"--cpus=40"}, {{RLIMIT_NOFILE, 64}}));
  EXPECT_EQ(run.code, 0) << run.output << run.error;
}

TEST_F(SchedulerTest, CtrlCStopsTheJobsAndStillPrintsTheTable) {
  Process<void> scheduler = Start(R"(
{"name": "done", "command": ["true"], "cpus": 2}
{"name": "meek", "command": ["sh", "-c", "echo $$; exec sleep 600"], "retries": 3}
{"name": "deaf", "command": ["sh", "-c", "trap 'echo no' TERM; echo up; while :; do sleep 0.1; done"]}
{"name": "late", "command": ["true"]}
)",
                                  {"--cpus=2", "--grace=1h"});
  ASSERT_TRUE(test::Eventually([&] {
    return !Read("logs/2-meek.log").empty() && !Read("logs/3-deaf.log").empty();
  }));
  ASSERT_OK(scheduler.Signal(SIGINT));
  ASSERT_TRUE(test::Eventually([&] {
    return absl::StrContains(Read("logs/3-deaf.log"), "no\n") &&
           absl::StrContains(Read("logs/2-meek.log"), "signal 15");
  }));
  ASSERT_OK(scheduler.Signal(SIGINT));
  const Ending run = Finish(std::move(scheduler));
  EXPECT_EQ(run.code, 130);
  EXPECT_EQ(run.ResultOf("done"), "ok/1");
  EXPECT_EQ(run.ResultOf("meek"), "stopped/1");
  EXPECT_EQ(run.ResultOf("deaf"), "stopped/1");
  EXPECT_EQ(run.ResultOf("late"), "not run/0");
  EXPECT_FALSE(test::IsRunning(std::stoi(Read("logs/2-meek.log"))));
}

// As when Ctrl-C ends the `tee` that it prints to.
TEST_F(SchedulerTest, GoesOnWhenNothingReadsItsNews) {
  test::WriteFile(folder_ / "jobs.jsonl", R"(
{"command": ["sh", "-c", "until [ -e closed ]; do sleep 0.01; done"]}
{"command": ["echo", "ran"]}
)");
  const Ending run = Finish(
      LaunchCommand(
          {.process = {.environment = {{"BUILD_WORKING_DIRECTORY", {}}},
                       .directory = folder_}},
          {"sh", "-c",
           R"("$0" --cpus=1 jobs.jsonl 2>&1 >table | { exec <&-; >closed; })",
           fs::absolute("examples/scheduler")})
          .value());
  EXPECT_EQ(run.code, 0);
  EXPECT_TRUE(Read("table").ends_with("\n2 ok\n"));
}

TEST_F(SchedulerTest, NamesStayInTheLogFolderAndOffTheTerminal) {
  const Ending run = Schedule(R"(
{"name": "../out", "command": ["echo", "$HOME; a"]}
{"name": "é\u001b[2J\n\u009b\u202e", "command": ["true"]}
)");
  EXPECT_EQ(Read("logs/1-___out.log"), "$HOME; a\n");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 2);
  EXPECT_EQ(run.ResultOf(R"(é\x1b[2J\x0a\xc2\x9b\xe2\x80\xae)"), "ok/1");
  EXPECT_TRUE(absl::StrContains(Schedule(R"({"\u001b": 1})").error, R"(\x1b)"));
}

TEST_F(SchedulerTest, ReadsTheFileHoweverItWasSaved) {
  const std::string a = R"({"command": ["é"], "timeout": 90})";
  const std::string b = R"({"command": ["b"], "retries": 2})";
  const std::string clean = Schedule(a + "\n" + b + "\n", {"--check"}).output;
  EXPECT_TRUE(absl::StrContains(clean, R"("command":["\u00e9"])")) << clean;
  EXPECT_TRUE(absl::StrContains(clean, R"("retries":2)"));

  const std::string respelled = R"({"command": ["é"], "timeout": "1m30s"}
{"command": ["b"], "retries": 2.0, "cpus": null})";
  std::string utf16 = "\xff\xfe";
  std::string big_endian = "\xfe\xff";
  for (const char16_t unit :
       std::u16string_view(u"{\"command\": [\"é\"], \"timeout\": 90}\r\n"
                           u"{\"command\": [\"b\"], \"retries\": 2}")) {
    utf16 += {static_cast<char>(unit), '\0'};
    big_endian += {'\0', static_cast<char>(unit)};
  }
  EXPECT_TRUE(absl::StrContains(Schedule(utf16 + "\n").error, "cut short"));
  const std::string bom = "\xef\xbb\xbf";
  for (const std::string& saved :
       {absl::StrCat(bom, a, "\r\n\r\n", bom, b), absl::StrCat(a, "\r", b),
        absl::StrCat("# Jobs\n  ", a, " \n\t\n", b, "\n\n"), respelled, utf16,
        big_endian, clean}) {
    EXPECT_EQ(Schedule(saved, {"--check"}).output, clean);
  }
}

TEST_F(SchedulerTest, AMistakeNamesItsLineAndRunsNothing) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"command": "ls -l"})", "list of strings"},
      {R"({"command": ["a"], "timout": 1})", "no field \"timout\""},
      {R"({"command": ["a"], "cpus": 1, "cpus": 2})", "given twice"},
      {R"({"command": ["a"], "cpus": 1.5})", "whole number"},
      {R"({"command": ["a"], "retries": 1e999})", "not valid JSON"},
      {R"({"command": ["a"], "timeout": "5"})", "number of seconds"},
      {R"({"command": ["a"], "gpus": 1})", "--gpus"},
      {R"({"command": ["a"], "name": "job-1"})", "its own"},
      {R"({"command": ["a\u0000b"]})", R"(holds \u0000)"},
      {R"({"command": ["a"], "environment": {"\u0000": ""}})", "holds"},
      {R"({"command": ["a"]} {"command": ["b"]})", "not valid JSON"},
      {R"({"command": ["a"])", "one whole JSON object"},
      {R"({"name": "a"})", "no \"command\""},
      {std::string("{}\0{}", 5), "zero byte"},
      {"{\"command\": " + std::string(100'000, '[') + "}", "nests"}};
  for (const auto& [line, text] : cases) {
    const Ending run = Schedule("{\"command\": [\"true\"]}\n\n" + line);
    EXPECT_EQ(run.code, 2);
    EXPECT_TRUE(absl::StrContains(run.error, text)) << run.error;
    EXPECT_TRUE(run.error.starts_with("jobs.jsonl:3: ") ||
                absl::StrContains(run.error, "line 3"));
  }
  EXPECT_FALSE(fs::exists(folder_ / "logs"));
  EXPECT_EQ(Schedule("\n").error, "jobs.jsonl holds no jobs\n");
}

}  // namespace
}  // namespace tine
