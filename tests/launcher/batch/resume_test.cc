// Several runs of a job: resuming, refusing, and sharing it among shards.

#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/launcher/batch/batch.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/batch/internal/record/identity.h"
#include "tine/launcher/batch/internal/record/record_folder.h"
#include "tine/tests/launcher/batch/jobs.h"
#include "tine/tests/support/support.h"

namespace tine::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;

fs::path LinesRecord(const Job& job) {
  return job.options.output.parent_path() / ".out.tine-batch";
}

// Starts a job whose last input hangs, and waits until it has done some others.
Process<void> StartStuck(Job& job, const fs::path& log, bool json_lines) {
  job.hangs = true;
  Process<void> run = job.Start(json_lines);
  job.hangs = false;
  EXPECT_TRUE(Eventually([&] {
    return fs::exists(log) && ReadFile(log).find('\n') != std::string::npos;
  }));
  return run;
}

TINE_TEST_SUITE(ResumeTest);

TEST_P(ResumeTest, GoesOnAfterCtrlCOrSigkill) {
  for (const int signal : {SIGINT, SIGKILL}) {
    Job job(40, context());
    WriteNumber(job.options.inputs / "last.npy", kHang);
    Process<void> run = StartStuck(
        job, job.options.output / ".tine-batch/part-0-of-1.log", false);
    EXPECT_TRUE(Fails(job.Run(), kUnavailable, "Another run"));
    ASSERT_OK(run.Signal(signal));
    EXPECT_TRUE(Fails(run.Join(kPatience), kAborted));

    const absl::StatusOr<BatchReport> report = job.Run();
    ASSERT_OK(report);
    EXPECT_GT(report->already_done, 0);
    EXPECT_EQ(report->already_done + report->succeeded, 41);
    EXPECT_EQ(NumbersIn(job.options.output), job.Expected());
    EXPECT_EQ(Counts(job.Run()), "0 0 41");
  }
}

TEST_P(ResumeTest, AJsonLinesFileAppearsOnlyWhole) {
  Job job(40, context());
  WriteNumber(job.options.inputs / "last.npy", kHang);
  Process<void> run =
      StartStuck(job, LinesRecord(job) / "part-0-of-1.log", true);
  ASSERT_OK(run.Stop(absl::ZeroDuration()));
  EXPECT_FALSE(fs::exists(job.options.output));

  const absl::StatusOr<BatchReport> report = job.RunToJsonLines();
  ASSERT_OK(report);
  EXPECT_GT(report->already_done, 0);
  EXPECT_EQ(ReadFile(job.options.output), job.ExpectedLines());
}

TEST(RecordTest, ALogCutOrSpoiledAnywhereIsNeverMisread) {
  Job job(2);
  job.options.pool.workers = 1;
  ASSERT_OK(job.RunToJsonLines());
  const fs::path log = LinesRecord(job) / "part-0-of-1.log";
  const std::string whole = ReadFile(log);
  const size_t second = whole.find('\n') + 1;
  for (size_t at = whole.size() - 1; at >= second; at -= 3) {
    std::string spoiled = whole;
    spoiled[at] ^= 1;
    for (const std::string& text : {whole.substr(0, at), spoiled}) {
      WriteFile(log, text);
      EXPECT_EQ(Counts(job.RunToJsonLines()), "1 0 1") << text;
      EXPECT_EQ(ReadFile(job.options.output), job.ExpectedLines());
      EXPECT_EQ(Counts(job.RunToJsonLines()), "0 0 2") << text;
    }
  }
}

TEST(RecordTest, RedoesWhatChangedOrFailedAndNothingElse) {
  Job job(8);
  const fs::path in = job.options.inputs;
  const fs::path out = job.options.output;
  WriteNumber(in / "bad.npy", kRefuse);
  EXPECT_EQ(Counts(job.Run()), "8 1 0");
  EXPECT_EQ(Counts(job.Run()), "0 1 8");

  const fs::file_time_type time = fs::last_write_time(in / "0.npy");
  WriteFile(in / "0.npy", *EncodeNpy(Number(50)));
  fs::last_write_time(in / "0.npy", time);
  WriteNumber(in / "1.npy", 1);  // Written again, but the same.
  fs::remove(out / "2.npy");
  fs::resize_file(out / "3.npy", 0);  // As after a power cut.
  WriteNumber(out / "4.npy", 999);
  WriteNumber(in / "5.npy", kRefuse);  // Its old result must go.
  WriteNumber(in / "bad.npy", 60);
  WriteNumber(in / "new.npy", 70);
  WriteFile(out / ".tine-partial-1", "half");
  EXPECT_EQ(Counts(job.Run()), "6 1 3");
  EXPECT_EQ(NumbersIn(out), job.Expected());
  EXPECT_FALSE(fs::exists(out / ".tine-partial-1"));

  // Its first entry fits the input again, but not the output.
  WriteNumber(in / "0.npy", 0);
  EXPECT_EQ(Counts(job.Run()), "1 1 8");
  EXPECT_EQ(NumbersIn(out), job.Expected());
}

TEST(RecordTest, AJsonLinesFileFollowsItsInputs) {
  Job job(5);
  EXPECT_EQ(Counts(job.RunToJsonLines()), "5 0 0");
  WriteNumber(job.options.inputs / "0.npy", 50);
  WriteNumber(job.options.inputs / "1.npy", kCrash);
  fs::remove(job.options.inputs / "2.npy");
  fs::remove(job.options.output);
  EXPECT_EQ(Counts(job.RunToJsonLines()), "1 1 2");
  EXPECT_EQ(ReadFile(job.options.output), job.ExpectedLines());
}

TEST(RecordTest, AModelIsKnownByItsContents) {
  Job job(2);
  const fs::path models = MakeFolder();
  WriteFile(models / "a", "weights 1");
  job.options.model_files = {models / "a"};
  job.options.model_tensors = {{"w", Number(1)}};
  EXPECT_EQ(Counts(job.Run()), "2 0 0");
  const auto results = NumbersIn(job.options.output);

  WriteFile(models / "a", "weights 2");
  EXPECT_TRUE(Fails(job.Run(), kFailedPrecondition, "the model differs"));
  WriteFile(models / "moved", "weights 1");
  job.options.model_files = {models / "moved"};
  EXPECT_EQ(Counts(job.Run()), "0 0 2");

  Job other = job;
  other.options.model_tensors["w"] = Number(2);
  EXPECT_TRUE(Fails(other.Run(), kFailedPrecondition, "the model differs"));
  other = job;
  other.factor = 3;
  EXPECT_TRUE(Fails(other.Run(), kFailedPrecondition,
                    R"(factor was "10" and is now "3")"));
  EXPECT_EQ(NumbersIn(job.options.output), results);
}

TEST(RecordTest, FilesThatNoJobWroteAreLeftAlone) {
  Job job(2);
  WriteNumber(job.options.output / "1.npy", 999);
  EXPECT_TRUE(Fails(job.Run(), kFailedPrecondition, "1.npy exists"));
  fs::rename(job.options.output / "1.npy", job.options.output / "mine.npy");
  EXPECT_EQ(Counts(job.Run()), "2 0 0");

  EXPECT_TRUE(Fails(job.RunToJsonLines(), kInvalidArgument, "plain file"));
  job.options.output /= "notes.txt";
  WriteFile(job.options.output, "mine");
  EXPECT_TRUE(Fails(job.RunToJsonLines(), kFailedPrecondition, "exists"));
  EXPECT_EQ(ReadFile(job.options.output), "mine");
}

TEST(RecordTest, AnUnreadableJobFileIsRefused) {
  Job job(1);
  ASSERT_OK(job.Run());
  const fs::path path = job.options.output / ".tine-batch/job.json";
  WriteFile(path, R"({"format": 2})");
  EXPECT_TRUE(Fails(job.Run(), kFailedPrecondition, "newer tine"));
  for (const char* text : {"", "[]", R"({"format": "1"})", R"({"form)"}) {
    WriteFile(path, text);
    EXPECT_TRUE(Fails(job.Run(), kDataLoss, "damaged")) << text;
  }
  WriteFile(path, R"({"format": 1, "settings": [4]})");
  EXPECT_TRUE(Fails(job.Run(), kFailedPrecondition));
  fs::remove(path);
  EXPECT_TRUE(Fails(job.Run(), kFailedPrecondition, "missing"));
}

// These records stand for those of users. They must never be made again.
fs::path CopyOfFormatOne() {
  fs::path root = MakeFolder();
  fs::copy("tests/launcher/batch/format_1", root, fs::copy_options::recursive);
  for (const fs::path& path : fs::recursive_directory_iterator(root)) {
    fs::permissions(path, fs::perms::owner_write, fs::perm_options::add);
  }
  return root;
}

// The records are of shard 0/2.
TEST(RecordTest, ResumesFromFormatOne) {
  const fs::path root = CopyOfFormatOne();
  Job job(0);
  job.options.inputs = root / "in";
  job.options.model_files = {root / "in/0.npy"};
  job.options.model_tensors = {{"w", Number(1)}};
  job.options.output = root / "out";
  job.options.shard = {0, 2};
  EXPECT_EQ(Counts(job.Run()), "0 0 3");
  job.options.shard = Shard();
  EXPECT_EQ(Counts(job.Run()), "7 0 3");
  EXPECT_EQ(NumbersIn(job.options.output), job.Expected());
  job.options.output = root / "out.jsonl";
  EXPECT_EQ(Counts(job.RunToJsonLines()), "7 0 3");
  EXPECT_EQ(ReadFile(job.options.output), job.ExpectedLines());
}

// A program that knows only docs/batch.md wrote this record. Its results are
// negative, and it has a file, a field and a kind of line that tine lacks.
TEST(RecordTest, ReadsFormatOneAsItIsDocumented) {
  Job job(0);
  job.options.inputs.clear();
  job.options.input_tensors = {{"a\t\"\xc3\xa9\"", Number(1)},
                               {"failed", Number(2)},
                               {"later", Number(3)}};
  for (int i = 0; i <= static_cast<int>(DType::kFloat8E5M2); ++i) {
    const auto dtype = static_cast<DType>(i);
    job.options.model_tensors[absl::StrCat("w", i)] =
        Tensor::Zeros({2, 3}, {.dtype = dtype}).value();
  }
  job.options.settings = {{"caf\xc3\xa9", "a\n'b'"}};
  job.options.output = CopyOfFormatOne() / "tensors.jsonl";
  EXPECT_EQ(Counts(job.RunToJsonLines()), "2 0 1");
  EXPECT_EQ(ReadFile(job.options.output),
            R"({"input":"a\u0009\"é\"","result":-1}
{"input":"failed","result":20}
{"input":"later","result":30}
)");
}

// A limit on the size of files stands for the full disk.
TEST_P(ResumeTest, AFullDiskStopsTheJobAndLosesNothing) {
  Job job(30, context({.limits = {{RLIMIT_FSIZE, 100}}}));
  EXPECT_TRUE(Fails(job.Run(), kResourceExhausted, "file size limit"));
  EXPECT_TRUE(job.failures.empty());
  job.context = context();
  EXPECT_EQ(Counts(job.Run()), "30 0 0");
  EXPECT_EQ(NumbersIn(job.options.output), job.Expected());
}

TEST_P(ResumeTest, DeletingResultsInMidRunIsAnError) {
  // Each of these is deleted when the input "2_bad.npy" fails.
  for (const std::string_view victim :
       {"out", "out/0.npy", "out/.tine-batch", ".out.tine-batch"}) {
    Job job(30);
    BatchOptions& options = job.options;
    WriteFile(options.inputs / "2_bad.npy", "junk");
    options.settings = {{"model", "none"}};
    options.pool.workers = 1;
    const fs::path root = options.output.parent_path();
    // By renaming, since a worker may be adding files.
    options.on_failure = [&](auto, auto) {
      fs::rename(root / victim, root / "trash");
    };
    const auto to_tensors = [](std::vector<Tensor> inputs) { return inputs; };
    const auto to_json = [](const std::vector<Tensor>& inputs) {
      return std::vector<std::string>(inputs.size(), "1");
    };
    EXPECT_TRUE(Fails(victim.starts_with("out")
                          ? RunBatchJob(context(), options, to_tensors, [] {})
                          : RunBatchJob(context(), options, to_json, [] {}),
                      kDataLoss, "deleted or moved"))
        << victim;
  }
}

TINE_TEST_SUITE(ShardTest);

TEST_P(ShardTest, ShardsAtOnceMergeOneFile) {
  Job job(60, context());
  std::vector<Process<void>> runs;
  for (int i = 0; i < 3; ++i) {
    job.options.shard = {i, 3};
    runs.push_back(job.Start(/*json_lines=*/true));
  }
  for (Process<void>& run : runs) EXPECT_OK(run.Join(kPatience));
  EXPECT_EQ(ReadFile(job.options.output), job.ExpectedLines());
}

TEST(ShardsTest, ShardsInTurnDoEachInputOnceAndTheLastMerges) {
  Job job(60);
  WriteNumber(job.options.inputs / "bad.npy", kRefuse);
  int done = 0;
  for (int i = 0; i < 7; ++i) {
    job.options.shard = {i, 7};
    const absl::StatusOr<BatchReport> report = job.RunToJsonLines();
    ASSERT_OK(report);
    EXPECT_GT(report->succeeded, 0);
    EXPECT_EQ(report->already_done, 0);
    EXPECT_EQ(report->awaits_other_shards, i < 6);
    EXPECT_EQ(fs::exists(job.options.output), i == 6);
    done += report->succeeded;
  }
  EXPECT_EQ(done, 60);
  fs::remove(job.options.inputs / "bad.npy");
  EXPECT_EQ(ReadFile(job.options.output), job.ExpectedLines());
}

TEST(ShardsTest, AnotherModelsFailuresDoNotCountAsTries) {
  Job job(0);
  const auto write_inputs = [&](int value) {
    for (int i = 0; i < 10; ++i) {
      WriteNumber(job.options.inputs / absl::StrCat(i, ".npy"), value);
    }
  };
  write_inputs(kRefuse);
  EXPECT_EQ(Counts(job.RunToJsonLines()), "0 10 0");

  write_inputs(1);
  job.factor = 3;
  job.options.shard = {0, 2};
  EXPECT_TRUE(job.RunToJsonLines().value().awaits_other_shards);
  EXPECT_EQ(ReadFile(job.options.output), "");
  job.options.shard = {1, 2};
  EXPECT_FALSE(job.RunToJsonLines().value().awaits_other_shards);
  EXPECT_EQ(ReadFile(job.options.output), job.ExpectedLines());
}

TEST(ShardsTest, AnotherNumberOfShardsResumes) {
  Job job(60);
  job.options.shard = {1, 3};
  const int64_t first = job.Run().value().succeeded;
  int64_t kept = 0;
  int64_t added = 0;
  for (int i = 0; i < 2; ++i) {
    job.options.shard = {i, 2};
    const BatchReport report = job.Run().value();
    kept += report.already_done;
    added += report.succeeded;
  }
  EXPECT_GT(first, 0);
  EXPECT_EQ(kept, first);
  EXPECT_EQ(added, 60 - first);
  EXPECT_EQ(NumbersIn(job.options.output), job.Expected());
}

TEST(ShardsTest, OnlyShardsThatOverlapConflict) {
  Job job(0);
  for (int i = 0; i < 20; ++i) {
    WriteNumber(job.options.inputs / absl::StrCat(i, ".npy"), kHang);
  }
  job.options.shard = {0, 2};
  job.hangs = true;
  const Process<void> run = job.Start();
  job.hangs = false;
  ASSERT_TRUE(Eventually(
      [&] { return fs::exists(job.options.output / ".tine-batch/job.json"); }));
  for (const Shard shard : {Shard{0, 1}, Shard{0, 2}, Shard{1, 3}}) {
    job.options.shard = shard;
    EXPECT_TRUE(Fails(job.Run(), kUnavailable));
  }
  job.options.shard = {2, 3};
  job.factor = 3;
  EXPECT_TRUE(Fails(job.Run(), kFailedPrecondition, "factor"));
  job.factor = 10;
  EXPECT_OK(job.Run());
}

// No other run holds a lock here, which is how it looks where locks are local
// to each machine.
TEST(ShardsTest, EachRemovesOnlyItsOwnPartialFiles) {
  Job job(20);
  fs::create_directory(job.options.output);
  std::vector<internal::AtomicFile> unfinished;
  for (const auto& [name, number] : job.Expected()) {
    unfinished.push_back(
        internal::AtomicFile::Create(
            job.options.output / name,
            {.nameless = false,
             .partial_tag = internal::batch::PartialTagOf(name)})
            .value());
  }
  job.options.shard = {0, 2};
  ASSERT_OK(job.Run());
  const std::map<std::string, int> done = NumbersIn(job.options.output);
  EXPECT_GT(done.size(), 0);
  EXPECT_LT(done.size(), 20);
  auto file = unfinished.begin();
  for (const auto& [name, number] : job.Expected()) {
    EXPECT_EQ(std::move(*file++).Commit().ok(), !done.contains(name)) << name;
  }
}

TEST(ShardsTest, OneMayBeginTheJobWhileAnotherChecksTheOutput) {
  Job job(1);
  job.options.settings = {{"model", "none"}};
  const std::string identity = *internal::batch::DescribeJob(job.options);
  const auto begin_elsewhere = [&] {
    WriteFile(job.options.output / "job.json", identity);
    return absl::FailedPreconditionError("The other shard's result exists");
  };
  EXPECT_OK(internal::batch::RecordFolder::Open(
      {.path = job.options.output,
       .shard = {0, 2},
       .job = identity,
       .what_to_delete = "",
       .check_output_unused = begin_elsewhere}));
}

std::string ShardUnder(std::map<std::string, std::optional<std::string>> set) {
  for (const char* name :
       {"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE",
        "MPI_LOCALNRANKS", "SLURM_PTY_PORT", "SLURM_TASK_PID"}) {
    set.emplace(name, std::nullopt);
  }
  const auto read = [] {
    const absl::StatusOr<Shard> shard = ShardFromEnvironment();
    return shard.ok() ? AbslUnparseFlag(*shard) : "error";
  };
  return Launch({.process = {.environment = set}}, read)->Join().value();
}

TEST(ShardsTest, ComeFromOpenMpiOrSlurm) {
  EXPECT_EQ(ShardUnder({}), "0/1");
  EXPECT_EQ(ShardUnder({{"SLURM_PROCID", "2"}, {"SLURM_STEP_NUM_TASKS", "4"}}),
            "2/4");
  // An sbatch script that runs the job without srun.
  EXPECT_EQ(ShardUnder({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}), "0/1");
  EXPECT_EQ(ShardUnder({{"SLURM_PROCID", "0"},
                        {"SLURM_STEP_NUM_TASKS", "2"},
                        {"OMPI_COMM_WORLD_RANK", "5"},
                        {"OMPI_COMM_WORLD_SIZE", "8"}}),
            "5/8");
  EXPECT_EQ(ShardUnder({{"SLURM_PROCID", "4"}, {"SLURM_STEP_NUM_TASKS", "4"}}),
            "error");
}

TEST(ShardsTest, ComeFromMpichAndIntelMpi) {
  EXPECT_EQ(ShardUnder({{"PMI_RANK", "1"}, {"PMI_SIZE", "3"}}), "1/3");
  EXPECT_EQ(ShardUnder({{"PMI_RANK", "5"},
                        {"PMI_SIZE", "8"},
                        {"SLURM_PROCID", "0"},
                        {"SLURM_STEP_NUM_TASKS", "2"}}),
            "5/8");
  EXPECT_EQ(ShardUnder({{"PMI_RANK", "3"}, {"PMI_SIZE", "3"}}), "error");
}

TEST(ShardsTest, TheShellOfSrunPtyDoesAllButWhatItLaunchesHasRanks) {
  std::map<std::string, std::optional<std::string>> shell = {
      {"SLURM_PROCID", "0"},
      {"SLURM_STEP_NUM_TASKS", "4"},
      {"SLURM_PTY_PORT", "40000"}};
  EXPECT_EQ(ShardUnder(shell), "0/1");
  shell.insert({{"PMI_RANK", "0"}, {"PMI_SIZE", "4"}});  // From --mpi=pmi2.
  EXPECT_EQ(ShardUnder(shell), "0/1");

  auto under_mpiexec = shell;
  under_mpiexec["MPI_LOCALNRANKS"] = "4";
  EXPECT_EQ(ShardUnder(under_mpiexec), "0/4");

  // A process that stands for Slurm's task, with this file as its input.
  const auto under_task = [&](const std::string& input) {
    const auto task =
        LaunchCommand({}, {"sh", "-c", R"(exec sleep 1000 <"$0")", input});
    const std::string link = absl::StrCat("/proc/", task->pid(), "/fd/0");
    EXPECT_TRUE(Eventually([&] {
      std::error_code ignored;
      return fs::read_symlink(link, ignored) == input;
    }));
    shell["SLURM_TASK_PID"] = absl::StrCat(task->pid());
    return ShardUnder(shell);
  };
  EXPECT_EQ(under_task("/dev/null"), "0/4");
  const Fd terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!terminal.valid()) GTEST_SKIP() << "There are no pseudo-terminals";
  ASSERT_EQ(unlockpt(terminal.get()), 0);
  EXPECT_EQ(under_task(ptsname(terminal.get())), "0/1");
}

TEST(ShardsTest, AFlagMustBeAnIndexBelowACount) {
  for (const char* text :
       {"", "1", "1/", "/2", "2/2", "-1/2", "0/0", "0/1/2"}) {
    Shard shard;
    std::string error;
    EXPECT_FALSE(AbslParseFlag(text, &shard, &error)) << text;
  }
}

}  // namespace
}  // namespace tine::test
