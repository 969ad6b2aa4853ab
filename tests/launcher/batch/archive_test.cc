// Inputs in .npz files and in folders of archives, and files that are skipped.
// make_npz.py wrote the fixtures.

#include <sys/resource.h>
#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/launcher/batch/batch.h"
#include "tine/launcher/batch/internal/io/zip_file.h"
#include "tine/tests/launcher/batch/jobs.h"
#include "tine/tests/support/support.h"

namespace tine::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using Numbers = std::map<std::string, int>;
using Skipped = std::map<std::string, int64_t>;

std::string Fixture(std::string_view name) {
  return ReadFile(absl::StrCat("tests/launcher/batch/npz/", name, ".npz"));
}

Job JobOver(std::string_view bytes, Context context = {}) {
  Job job(0, std::move(context));
  job.options.inputs /= "inputs.NPZ";
  WriteFile(job.options.inputs, bytes);
  return job;
}

TINE_TEST_SUITE(ArchiveTest);

TEST_P(ArchiveTest, EachArrayOfAnNpzIsAnInputHoweverItIsPacked) {
  for (const char* name : {"stored", "compressed", "zip64", "streamed"}) {
    Job job = JobOver(Fixture(name), context());
    EXPECT_EQ(Counts(job.Run()), "3 0 0") << name;
    EXPECT_EQ(NumbersIn(job.options.output),
              (Numbers{{"a.npy", 10}, {"b.c.npy", 20}, {"sub/é.npy", 30}}));
  }
}

TEST_P(ArchiveTest, AFolderOfArchivesGivesAFolderForEach) {
  Job job(0, context());
  const fs::path in = job.options.inputs;
  fs::create_directory(in / "deep");
  WriteFile(in / "x.y.npz", Fixture("compressed"));
  WriteFile(in / "junk.npz", "junk");
  ASSERT_EQ(mkfifo((in / "pipe.npz").c_str(), 0600), 0);
  TensorFile file{.tensors = {{"a", Number(5)}, {"b", Number(6)}}};
  ASSERT_OK(WriteSafetensors(in / "deep/z.safetensors", file));
  EXPECT_EQ(Counts(job.Run()), "5 2 0");
  EXPECT_TRUE(Fails(job.failures["junk.npz"], kDataLoss, "not a zip file"));
  EXPECT_TRUE(Fails(job.failures["pipe.npz"], kInvalidArgument, "plain file"));
  EXPECT_EQ(NumbersIn(job.options.output), (Numbers{{"deep/z/a.npy", 50},
                                                    {"deep/z/b.npy", 60},
                                                    {"x.y/a.npy", 10},
                                                    {"x.y/b.c.npy", 20},
                                                    {"x.y/sub/é.npy", 30}}));

  file.tensors["b"] = Number(7);
  ASSERT_OK(WriteSafetensors(in / "deep/z.safetensors", file));
  WriteFile(in / "x.y.npz", Fixture("changed"));
  EXPECT_EQ(Counts(job.Run()), "2 2 3");
  EXPECT_EQ(NumbersIn(job.options.output).at("deep/z/b.npy"), 70);
  EXPECT_EQ(NumbersIn(job.options.output).at("x.y/a.npy"), 40);
}

TEST(ArchiveFolderTest, MayHoldMoreArchivesThanThereAreDescriptors) {
  Job job(0, {.process = {.limits = {{RLIMIT_NOFILE, 100}}}});
  for (int i = 0; i < 200; ++i) {
    ASSERT_OK(
        WriteSafetensors(job.options.inputs / absl::StrCat(i, ".safetensors"),
                         {.tensors = {{"x", Number(i)}}}));
  }
  ASSERT_OK(job.Start().Join(kPatience));
  EXPECT_EQ(NumbersIn(job.options.output).size(), 200);
  EXPECT_EQ(Counts(job.Run()), "0 0 200");
}

TEST(ArchiveFolderTest, NoResultLandsOnAnotherOrAmongTheInputs) {
  Job job(0);
  const fs::path in = job.options.inputs;
  WriteFile(in / "x.npz", Fixture("stored"));
  ASSERT_OK(
      WriteSafetensors(in / "x.safetensors", {.tensors = {{"a", Number(5)}}}));
  EXPECT_EQ(Counts(job.Run()), "2 2 0");
  EXPECT_TRUE(Fails(job.failures["x.npz/a"], kInvalidArgument, "x/a.npy"));
  job.options.output = in;
  EXPECT_TRUE(Fails(job.Run(), kInvalidArgument, "holds inputs"));
}

TEST(SafetensorsInputsTest, ATensorOfAnUnknownTypeFailsAlone) {
  Job job(0);
  const fs::path path = job.options.inputs / "x.safetensors";
  const Tensor wide = *Number(2).Cast(DType::kFloat64);
  ASSERT_OK(
      WriteSafetensors(path, {.tensors = {{"a", Number(1)}, {"b", wide}}}));
  std::string bytes = ReadFile(path);
  WriteFile(path, bytes.replace(bytes.find("F64"), 3, "C64"));
  EXPECT_EQ(Counts(job.Run()), "1 1 0");
  EXPECT_TRUE(Fails(job.failures["x.safetensors/b"], kUnimplemented, "C64"));
  job.options.inputs = path;
  EXPECT_EQ(Counts(job.Run()), "1 1 0");
  EXPECT_TRUE(Fails(job.failures["b"], kUnimplemented, "C64"));
}

TEST(NpzTest, AnOddMemberFailsAlone) {
  Job job = JobOver(Fixture("odd"));
  const absl::StatusOr<BatchReport> report = job.Run();
  ASSERT_EQ(Counts(report), "2 4 0");
  EXPECT_EQ(NumbersIn(job.options.output.parent_path()),
            (Numbers{{"out/again.npy", 20}, {"out/UPPER.npy", 30}}));
  EXPECT_TRUE(Fails(job.failures["twin"], kInvalidArgument, "Rename"));
  EXPECT_TRUE(Fails(job.failures["../outside"], kInvalidArgument));
  EXPECT_TRUE(Fails(job.failures["bzip2"], kUnimplemented, "savez"));
  EXPECT_TRUE(Fails(job.failures["objects"], kUnimplemented));
  EXPECT_EQ(report->skipped_files, (Skipped{{".txt", 1}}));
}

TEST(NpzTest, DamageIsNamed) {
  EXPECT_TRUE(Fails(JobOver(Fixture("empty")).Run(), kNotFound, "no tensors"));
  std::string bytes = Fixture("stored");
  EXPECT_TRUE(Fails(JobOver(bytes.substr(0, bytes.size() / 2)).Run(), kDataLoss,
                    "truncated"));
  bytes[bytes.size() / 2] ^= 1;  // Among the elements of "b.c".
  Job job = JobOver(bytes);
  EXPECT_EQ(Counts(job.Run()), "2 1 0");
  EXPECT_TRUE(Fails(job.failures["b.c"], kDataLoss, "checksum"));
}

TEST(NpzTest, SizesPastTheLimitsAreRefusedUnread) {
  using internal::batch::ReadZipMember;
  std::string bytes = Fixture("zip64");
  const auto read = [&](uint64_t offset, size_t count, char* to) {
    bytes.copy(to, count, offset);
    return absl::OkStatus();
  };
  const internal::batch::ZipSource source = {bytes.size(), read};
  internal::batch::ZipMember member = ReadZipDirectory(source).value().at(1);
  ASSERT_OK(ReadZipMember(source, member));
  member.size -= 1;
  EXPECT_TRUE(Fails(ReadZipMember(source, member), kDataLoss, "inflate"));
  member.size = internal::batch::kMaxZipMemberBytes;
  EXPECT_TRUE(Fails(ReadZipMember(source, member), kDataLoss, "sizes"));
  member.size += 1;
  EXPECT_TRUE(Fails(ReadZipMember(source, member), kResourceExhausted));
  bytes[bytes.rfind("PK\6\6") + 44] = 1;  // Adds 2^32 to the directory's size.
  EXPECT_TRUE(Fails(ReadZipDirectory(source), kResourceExhausted, "directory"));
}

TEST(SkippedFilesTest, AreCountedByExtension) {
  Job job(2);
  const fs::path in = job.options.inputs;
  fs::create_directory(in / "sub");
  for (const char* name : {"a.csv", "sub/b.CSV", "README", ".hidden.csv",
                           "c.npz", "d.safetensors"}) {
    WriteFile(in / name, "text");
  }
  job.options.output = in / "out.jsonl";
  job.options.print_log = true;
  job.options.show_progress = false;
  ASSERT_OK(job.RunToJsonLines());
  testing::internal::CaptureStderr();
  const absl::StatusOr<BatchReport> report = job.RunToJsonLines();
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "Skipped 5 files that are not inputs: 2 .csv, 1 with no extension, "
            "1 .npz, 1 .safetensors\n");
  ASSERT_EQ(Counts(report), "0 0 2");
  EXPECT_EQ(report->skipped_files,
            (Skipped{{"", 1}, {".csv", 2}, {".npz", 1}, {".safetensors", 1}}));

  job.options.inputs /= "sub";
  EXPECT_TRUE(Fails(job.RunToJsonLines(), kNotFound, "not an input: 1 .csv"));
}

}  // namespace
}  // namespace tine::test
