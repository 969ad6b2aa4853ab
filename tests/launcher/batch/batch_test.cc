// One run of a job: its functions, its inputs' names, and what fails alone.

#include "tine/launcher/batch/batch.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/tests/launcher/batch/jobs.h"
#include "tine/tests/support/support.h"

namespace tine::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using Numbers = std::map<std::string, int>;

TINE_TEST_SUITE(BatchTest);

TEST_P(BatchTest, WritesAResultForEachInputAndPrintsNothing) {
  Job job(21, context());
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const absl::StatusOr<BatchReport> report = job.Run();
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(Counts(report), "21 0 0");
  EXPECT_EQ(NumbersIn(job.options.output), job.Expected());
  EXPECT_EQ(job.Expected().at("20.npy"), 200);
}

TEST_P(BatchTest, EveryKindOfFailureCostsOneInput) {
  Job job(30, context());
  job.options.batch_size = 16;
  const fs::path in = job.options.inputs;
  WriteNumber(in / "10_refused.npy", kRefuse);
  WriteNumber(in / "11_batch.npy", kRefuseBatch);
  WriteNumber(in / "12_throws.npy", kThrow);
  WriteNumber(in / "13_crashes.npy", kCrash);
  WriteNumber(in / "20_exits.npy", kExit);
  WriteNumber(in / "21_dropped.npy", kDropResult);
  WriteFile(in / "22_junk.npy", "junk");
  fs::create_symlink("nowhere", in / "23_link.npy");
  ASSERT_EQ(mkfifo((in / "24_pipe.npy").c_str(), 0600), 0);

  EXPECT_EQ(Counts(job.Run()), "30 9 0");
  EXPECT_EQ(NumbersIn(job.options.output), job.Expected());
  auto& failed = job.failures;
  EXPECT_TRUE(Fails(failed["10_refused.npy"], kOutOfRange, "this one"));
  EXPECT_TRUE(Fails(failed["11_batch.npy"], kOutOfRange, "this batch"));
  EXPECT_TRUE(Fails(failed["12_throws.npy"], kUnknown, "thrown"));
  EXPECT_TRUE(Fails(failed["13_crashes.npy"], kAborted, "SIGKILL"));
  EXPECT_TRUE(Fails(failed["20_exits.npy"], kAborted));
  EXPECT_TRUE(Fails(failed["21_dropped.npy"], kInvalidArgument, "0 results"));
  EXPECT_TRUE(Fails(failed["22_junk.npy"], kDataLoss, "not an .npy"));
  EXPECT_TRUE(Fails(failed["23_link.npy"], kNotFound));
  EXPECT_TRUE(Fails(failed["24_pipe.npy"], kInvalidArgument, "pipe"));
}

TEST_P(BatchTest, AnInputThatHangsTimesOut) {
  Job job(0, context());
  WriteNumber(job.options.inputs / "a.npy", kHang);
  job.hangs = true;
  job.options.pool.task_timeout = absl::Milliseconds(50);
  EXPECT_EQ(Counts(job.Run()), "0 1 0");
  EXPECT_TRUE(Fails(job.failures["a.npy"], kDeadlineExceeded));
}

std::vector<Tensor> Echo(std::vector<Tensor> inputs) { return inputs; }

TEST_P(BatchTest, ASetupThatFailsIsTheJobsErrorAndNoInputs) {
  Job job(5);
  job.options.settings = {{"model", "none"}};
  EXPECT_TRUE(
      Fails(RunBatchJob(context(), job.options, &Echo,
                        [] { return absl::NotFoundError("no weights"); }),
            kNotFound, "no weights"));
  // Nothing was done, so another model may have the output.
  EXPECT_EQ(Counts(job.Run()), "5 0 0");
}

TEST_P(BatchTest, WorkersThatCannotBeReplacedStopTheJob) {
  Job job(40);
  job.options.settings = {{"model", "once"}};
  job.options.pool.workers = 1;
  job.options.batch_size = 1;
  int failures = 0;
  job.options.on_failure = [&](auto, auto) { ++failures; };
  const auto report = RunBatchJob(
      context(), job.options,
      [](std::vector<Tensor> inputs) {
        raise(SIGKILL);
        return inputs;
      },
      [](fs::path flag) {
        // The code that the pool itself gives while a worker is starting.
        return fs::create_directory(flag)
                   ? absl::OkStatus()
                   : absl::DeadlineExceededError("weights gone");
      },
      MakeFolder() / "loaded");
  EXPECT_TRUE(Fails(report, kDeadlineExceeded, "weights gone"));
  // Only the input that crashed may be blamed, not one that waited behind it.
  EXPECT_LE(failures, 1);
}

int preloaded = 0;

TEST_P(BatchTest, WorkersUseWhatAForkServerPreloaded) {
  Job job(3);
  job.options.settings = {{"model", "preloaded"}};
  const auto server = LaunchForkServer(context(), [] { preloaded = 7; });
  ASSERT_OK(server);
  const auto predict = [](const std::vector<Tensor>& inputs) {
    return std::vector<Tensor>(inputs.size(), Number(preloaded));
  };
  EXPECT_EQ(Counts(RunBatchJob(server->context(), job.options, predict, [] {})),
            "3 0 0");
  EXPECT_EQ(NumbersIn(job.options.output),
            (Numbers{{"0.npy", 7}, {"1.npy", 7}, {"2.npy", 7}}));
}

std::vector<std::string> Contents(const std::vector<fs::path>& paths) {
  std::vector<std::string> texts;
  for (const fs::path& path : paths) texts.push_back(ReadFile(path));
  return texts;
}

TEST_P(BatchTest, ATreeOfFilesGivesOneLineOfJsonForEach) {
  Job job(0);
  const fs::path in = job.options.inputs;
  fs::create_directories(in / "sub/deep");
  WriteFile(in / "sub/deep/a.TXT", "{\"k\":\r\n[1,\t2]}\n");
  WriteFile(in / "b \"\\\n\x1b.txt", "1");
  WriteFile(in / "caf\xc3\xa9 caf\xe9.txt", "2");
  WriteFile(in / "ignored.md", "3");
  WriteFile(in / "injects.txt", R"(1},{"input":"x")");
  WriteFile(in / "marked.txt", "\xef\xbb\xbf[]");
  WriteFile(in / "zero.txt", std::string("1\0x", 3));
  job.options.extensions = {".txt"};
  job.options.settings = {{"model", "\xff"}};
  job.options.output = in / "results.txt";

  for (const char* counts : {"3 3 0", "0 3 3"}) {
    EXPECT_EQ(Counts(RunBatchJob(context(), job.options, &Contents, [] {})),
              counts);
    EXPECT_EQ(ReadFile(job.options.output),
              R"({"input":"b \"\\\u000a\u001b.txt","result":1})"
              "\n"
              "{\"input\":\"caf\xc3\xa9 caf\\udce9.txt\",\"result\":2}\n"
              "{\"input\":\"sub/deep/a.TXT\",\"result\":{\"k\":  [1,\t2]} }\n");
  }
}

TEST_P(BatchTest, JsonHoldsNothingThatCouldBreakOrReorderALine) {
  Job job(0);
  // U+009B starts a terminal's command, U+2028 ends a line, U+202E reverses it.
  // NOLINTNEXTLINE(misc-misleading-bidirectional)
  const std::string odd = "\x7f\u009b\u2028\u202e\u00e9";
  WriteFile(job.options.inputs / odd, absl::StrCat("\"", odd, "\""));
  job.options.extensions = {};
  job.options.settings = {{"model", "none"}};
  ASSERT_OK(RunBatchJob(context(), job.options, &Contents, [] {}));
  const std::string escaped = R"("\u007f\u009b\u2028\u202eé")";
  EXPECT_EQ(
      ReadFile(job.options.output),
      absl::StrCat(R"({"input":)", escaped, R"(,"result":)", escaped, "}\n"));
}

TEST_P(BatchTest, TensorNamesStayInsideTheOutput) {
  Job job(0, context());
  const fs::path root = job.options.output.parent_path();
  TensorFile file{
      .tensors = {{"a", Number(1)}, {"a.b", Number(2)}, {"c/d", Number(3)}}};
  const std::vector<std::string> bad = {"../x",
                                        root / "y",
                                        "c//d",
                                        "./a",
                                        "",
                                        "e/",
                                        "..",
                                        ".tine-batch/z",
                                        {'a', '\0', 'b'},
                                        std::string(300, 'n')};
  for (const std::string& name : bad) file.tensors[name] = Number(9);
  job.options.inputs = root / "inputs.safetensors";
  ASSERT_OK(WriteSafetensors(job.options.inputs, file));

  EXPECT_EQ(Counts(job.Run()), "3 10 0");
  for (const std::string& name : bad) EXPECT_TRUE(job.failures.contains(name));
  EXPECT_EQ(
      NumbersIn(root),
      (Numbers{{"out/a.npy", 10}, {"out/a.b.npy", 20}, {"out/c/d.npy", 30}}));

  file.tensors["a"] = Number(4);
  ASSERT_OK(WriteSafetensors(job.options.inputs, file));
  EXPECT_EQ(Counts(job.Run()), "1 10 2");
  EXPECT_EQ(NumbersIn(root).at("out/a.npy"), 40);
}

TEST(BatchInputsTest, NamesThatWouldShareAnOutputBothFail) {
  Job job(2);
  WriteNumber(job.options.inputs / "1.NPY", 5);
  WriteNumber(job.options.inputs / "2.Npy", 6);
  EXPECT_EQ(Counts(job.Run()), "2 2 0");
  EXPECT_TRUE(Fails(job.failures["1.npy"], kInvalidArgument, "1.NPY"));
  EXPECT_TRUE(Fails(job.failures["1.NPY"], kInvalidArgument, "Rename"));
  EXPECT_EQ(NumbersIn(job.options.output),
            (Numbers{{"0.npy", 0}, {"2.npy", 60}}));
}

TEST(BatchInputsTest, FollowsLinksButNotCyclesAndSkipsHiddenFiles) {
  Job job(1);
  const fs::path in = job.options.inputs;
  const fs::path elsewhere = MakeFolder();
  WriteNumber(elsewhere / "a.npy", 2);
  fs::create_directory_symlink(elsewhere, in / "linked");
  fs::create_directory_symlink(in, elsewhere / "back");
  WriteFile(in / "._0.npy", "left by macOS");
  WriteNumber(in / ".ipynb_checkpoints/0.npy", 3);
  EXPECT_EQ(Counts(job.Run()), "2 0 0");
  EXPECT_EQ(NumbersIn(job.options.output),
            (Numbers{{"0.npy", 0}, {"linked/a.npy", 20}}));
}

TEST(BatchInputsTest, OneFileIsOneInput) {
  Job job(3);
  job.options.inputs /= "2.npy";
  EXPECT_EQ(Counts(job.Run()), "1 0 0");
  EXPECT_EQ(NumbersIn(job.options.output), (Numbers{{"2.npy", 20}}));

  job.options.inputs.replace_filename("list.csv");
  WriteFile(job.options.inputs, "0.npy\n1.npy\n");
  EXPECT_TRUE(Fails(job.Run(), kDataLoss, "Name a folder, or one .npy file"));
}

TEST(BatchInputsTest, AFolderThatExistsMayHaveTheNameOfAPattern) {
  Job job(0);
  job.options.inputs /= "run[1]*";
  job.options.output = job.options.inputs / "out[2]";
  WriteNumber(job.options.inputs / "a.npy", 1);
  EXPECT_EQ(Counts(job.Run()), "1 0 0");
}

TEST(BatchInputsTest, AnOutputInsideTheInputsIsNeverRead) {
  Job job(3);
  job.options.output = job.options.inputs / "out/";
  EXPECT_EQ(Counts(job.Run()), "3 0 0");
  EXPECT_EQ(Counts(job.Run()), "0 0 3");
  job.options.output = job.options.inputs / "second";
  EXPECT_EQ(Counts(job.Run()), "3 0 0");
}

TEST(BatchInputsTest, NoInputIsOverwritten) {
  Job job(2);
  const fs::path in = job.options.inputs;
  WriteNumber(in / "in/1.npy", 5);
  const Numbers before = NumbersIn(in);
  fs::create_directory_symlink(in, job.options.output);
  for (const fs::path& output : {in, in / ".", job.options.output, in / "in"}) {
    job.options.output = output;
    EXPECT_TRUE(Fails(job.Run(), kInvalidArgument, "holds inputs")) << output;
  }
  job.options.output = in.parent_path();
  EXPECT_EQ(Counts(job.Run()), "2 1 0");
  EXPECT_TRUE(job.failures.contains("in/1.npy"));
  EXPECT_EQ(NumbersIn(in), before);
}

TEST(BatchOptionsTest, MistakesAreNamed) {
  const Job good(2);
  const auto run = [&](void (*spoil)(BatchOptions&)) {
    Job job = good;
    spoil(job.options);
    return job.Run();
  };
  EXPECT_TRUE(Fails(run([](auto& o) { o.inputs = ""; }), kInvalidArgument));
  EXPECT_TRUE(Fails(run([](auto& o) { o.output = ""; }), kInvalidArgument));
  EXPECT_TRUE(Fails(run([](auto& o) { o.inputs /= "x"; }), kNotFound, "in/x"));
  EXPECT_TRUE(Fails(run([](auto& o) { o.extensions = {".png"}; }), kNotFound,
                    "no .png files"));
  EXPECT_TRUE(Fails(run([](auto& o) { o.inputs /= "*.npy"; }), kNotFound,
                    "glob pattern"));
  EXPECT_TRUE(Fails(run([](auto& o) { o.inputs /= "[0-9]/x"; }), kNotFound,
                    "glob pattern"));
  EXPECT_TRUE(Fails(run([](auto& o) { o.output /= "*.npy"; }), kInvalidArgument,
                    "glob pattern"));
  EXPECT_TRUE(Fails(run([](auto& o) { o.output /= "s3://bucket"; }),
                    kInvalidArgument, "URL"));
  EXPECT_TRUE(Fails(run([](auto& o) { o.batch_size = 0; }), kInvalidArgument));
  EXPECT_TRUE(
      Fails(run([](auto& o) { o.pool.workers = -1; }), kInvalidArgument));
  EXPECT_TRUE(Fails(run([](auto& o) { o.shard = {2, 2}; }), kInvalidArgument));
  EXPECT_TRUE(Fails(run([](auto& o) { o.output = o.inputs / "0.npy"; }),
                    kInvalidArgument, "Name a folder"));
  EXPECT_TRUE(Fails(run([](auto& o) { o.model_files = {"/no/model"}; }),
                    kNotFound, "/no/model"));
  EXPECT_TRUE(Fails(RunBatchJob({}, good.options, &Echo, [] {}),
                    kInvalidArgument, "model_files"));
  EXPECT_FALSE(fs::exists(good.options.output));
}

TEST(BatchMemoryTest, StaysSteadyOver200000Inputs) {
  if (test::kSanitized) {
    GTEST_SKIP() << "A sanitizer holds back what is freed";
  }
  Job job(0);
  BatchOptions& options = job.options;
  options.inputs.clear();
  options.settings = {{"model", "none"}};
  options.batch_size = 100;
  // The few that fail give the test its turns to measure.
  const Tensor good = Number(0);
  const Tensor bad = Number(1);
  for (int i = 1; i <= 200'000; ++i) {
    options.input_tensors[absl::StrCat(1'000'000 + i)] =
        i % 20'000 ? good : bad;
  }
  std::vector<int64_t> sizes;
  options.on_failure = [&](auto, auto) {
    sizes.push_back(MemoryOf(getpid(), "Anonymous"));
  };
  const auto predict = [](const std::vector<Tensor>& inputs) {
    std::vector<std::string> results;
    results.reserve(inputs.size());
    for (const Tensor& input : inputs) {
      const bool is_bad = input.values<const int>()->front() != 0;
      results.emplace_back(is_bad ? "not JSON" : "[0.125, 0.25, 0.5, 0.125]");
    }
    return results;
  };
  ASSERT_EQ(Counts(RunBatchJob({}, options, predict, [] {})), "199990 10 0");
  EXPECT_LT(sizes.back() - sizes.front(), 1 << 20);
}

TEST(BatchProgressTest, ABarIsDrawnOnATerminalAndThenErased) {
  const Fd terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK));
  if (!terminal.valid()) GTEST_SKIP() << "There are no pseudo-terminals";
  ASSERT_EQ(unlockpt(terminal.get()), 0);
  Job job(8, {.process = {
                  .environment = {{"TERM", "xterm"}},
                  .standard_error = Stdio::Append(ptsname(terminal.get()))}});
  job.hangs = true;
  WriteNumber(job.options.inputs / "last.npy", kHang);
  std::string shown;
  const auto shows = [&](std::string_view text) {
    return Eventually([&] {
      std::array<char, 4096> buffer{};
      const ssize_t size = read(terminal.get(), buffer.data(), buffer.size());
      if (size > 0) shown.append(buffer.data(), size);
      return shown.find(text) != std::string::npos;
    });
  };
  {
    const Process<void> run = job.Start();
    EXPECT_TRUE(shows("#...] 8/9")) << shown;
  }
  job.hangs = false;
  shown.clear();
  ASSERT_OK(job.Start().Join(kPatience));
  EXPECT_TRUE(
      Eventually([&] { return shows("") && shown.ends_with("\r\x1b[K"); }));
}

}  // namespace
}  // namespace tine::test
