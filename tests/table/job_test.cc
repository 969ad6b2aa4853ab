

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "arrow/array/array_binary.h"
#include "arrow/array/array_nested.h"
#include "arrow/array/array_primitive.h"
#include "arrow/io/file.h"
#include "arrow/ipc/writer.h"
#include "arrow/json/from_string.h"
#include "arrow/memory_pool.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/table/table_job.h"
#include "tine/tests/support/support.h"
#include "tine/tests/table/read_back.h"
#include "tine/tine.h"

namespace tine {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using test::Fails;
using test::Lines;
using test::ReadBack;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using Rows = std::shared_ptr<arrow::RecordBatch>;

TINE_TEST_SUITE(TableJobTest);

Rows OneColumn(const std::string& name,
               const std::shared_ptr<arrow::DataType>& type,
               const Lines& cells) {
  return arrow::RecordBatch::Make(
      arrow::schema({{name, type}}), std::ssize(cells),
      {*arrow::json::ArrayFromJSONString(
          type, absl::StrCat("[", absl::StrJoin(cells, ","), "]"))});
}

Lines TextsOf(const Rows& rows) {
  const auto& column = static_cast<arrow::StringArray&>(*rows->column(0));
  Lines texts;
  for (int64_t i = 0; i < column.length(); ++i) {
    texts.push_back(column.GetString(i));
  }
  return texts;
}

// What a test and its workers share.
struct Switches {
  std::atomic<int64_t>& at(int index) const {
    return static_cast<std::atomic<int64_t>*>(words.raw_data())[index];
  }
  std::atomic<int64_t>& rows_done() const { return at(0); }
  // While this is 0, the texts "crash", "throw", "refuse" and "hang" do that.
  std::atomic<int64_t>& mended() const { return at(1); }

  Tensor words = *Tensor::Zeros({2}, {.dtype = DType::kInt64, .shared = true});
  static constexpr auto kTineFields = std::tuple(&Switches::words);
};

// The number N gives [N, N + 0.5], and any other text counts as 0.
absl::StatusOr<Rows> Embed(const Switches& switches, const Rows& rows) {
  Lines cells;
  for (const std::string& text : TextsOf(rows)) {
    if (switches.mended() == 0) {
      if (text == "crash") raise(SIGKILL);
      if (text == "throw") throw std::runtime_error("thrown");
      if (text == "refuse") return absl::InvalidArgumentError("no\tgood");
      if (text == "hang") test::Hang();
    }
    int number = 0;
    if (!absl::SimpleAtoi(text, &number)) number = 0;
    cells.push_back(absl::StrCat("[", number, ",", number, ".5]"));
  }
  switches.rows_done() += rows->num_rows();
  return OneColumn("y", arrow::fixed_size_list(arrow::float32(), 2), cells);
}

Switches Keep(Switches switches) { return switches; }
void NoSetup() {}
Rows Copy(Rows rows) { return rows; }

Lines Numbers(int count) {
  Lines texts;
  for (int i = 0; i < count; ++i) texts.push_back(absl::StrCat(i));
  return texts;
}

// A job over a CSV file, whose row I has the id "00I".
struct Job {
  explicit Job(const Lines& texts, std::string_view output = "out.jsonl",
               fs::path in_folder = test::MakeFolder())
      : folder(std::move(in_folder)) {
    options.output = folder / output;
    options.on_failure = [this](std::string_view name,
                                const absl::Status& error) {
      failures.push_back(absl::StrCat(name, ": ", error.message()));
    };
    SetTexts(texts);
  }

  void SetTexts(const Lines& texts) const {
    std::string csv = "id,text\n";
    for (size_t i = 0; i < texts.size(); ++i) {
      absl::StrAppend(&csv, "00", i, ",", texts[i], "\n");
    }
    test::WriteFile(folder / "in.csv", csv);
  }

  absl::StatusOr<BatchReport> Try(const Context& context = {}) const {
    switches.rows_done() = 0;
    return RunTableJob(context, options, &Embed, &Keep, switches);
  }

  // "SUCCEEDED FAILED ALREADY_DONE", or the error.
  std::string Run(const Context& context = {}) const {
    const absl::StatusOr<BatchReport> report = Try(context);
    if (!report.ok()) return report.status().ToString();
    return absl::StrCat(report->succeeded, " ", report->failed, " ",
                        report->already_done);
  }

  Lines Output() const {
    return ReadBack(options.output, {.columns = {"y", "error"}, .id = "id"})
        .value_or(Lines{"unreadable"});
  }

  fs::path folder;
  Switches switches;
  Lines failures;
  BatchOptions options = {.inputs = folder / "in.csv",
                          .settings = {{"model", "first"}},
                          .batch_size = 8,
                          .pool = {.workers = 2},
                          .shard = Shard(),
                          .id_column = "id",
                          .columns = {"text"}};
};

// The Parquet output of a job over Numbers(count).
Lines Embedded(int count) {
  Lines lines;
  for (int i = 0; i < count; ++i) {
    lines.push_back(absl::StrCat("\"00", i, "\" [", i, ".0,", i, ".5] null"));
  }
  return lines;
}

TEST_P(TableJobTest, ResultsComeInInputOrder) {
  for (const int batch_size : {7, 1000}) {
    Job job(Numbers(5000), "sub/OUT.PARQUET");
    job.options.batch_size = batch_size;
    EXPECT_EQ(job.Run(context()), "5000 0 0");
    EXPECT_EQ(job.Output(), Embedded(5000));
  }
}

TEST_P(TableJobTest, ABadRowFailsAloneKeepsItsPlaceAndIsTriedAgain) {
  Job job({"refuse", "1", "crash", "3", "a,b", "throw", "6"}, "out.parquet");
  EXPECT_EQ(job.Run(context()), "3 4 0");
  std::ranges::sort(job.failures);
  EXPECT_THAT(
      job.failures,
      ElementsAre("row 1 (id \"000\"): no\tgood",
                  AllOf(StartsWith("row 3 (id \"002\")"), HasSubstr("SIGKILL")),
                  StartsWith("row 5 (id \"004\"): Line 6"),
                  StartsWith("row 6 (id \"005\")")));
  EXPECT_THAT(
      job.Output(),
      ElementsAre(StartsWith(R"("000" null "no)"), R"("001" [1.0,1.5] null)",
                  AllOf(StartsWith(R"("002" null)"), HasSubstr("SIGKILL")),
                  R"("003" [3.0,3.5] null)",
                  StartsWith(R"("004" null "Line 6)"),
                  AllOf(StartsWith(R"("005" null)"), HasSubstr("thrown")),
                  R"("006" [6.0,6.5] null)"));

  job.switches.mended() = 1;
  EXPECT_EQ(job.Run(context()), "3 1 3");
  EXPECT_EQ(job.switches.rows_done(), 3);
  EXPECT_EQ(job.Output()[2], R"("002" [0.0,0.5] null)");
}

Lines WithHang(int count) {
  Lines texts = Numbers(count);
  texts[0] = "hang";
  return texts;
}

TEST_P(TableJobTest, AKilledJobResumes) {
  Job job(WithHang(200), "out.parquet");
  // Counts the results that have reached the record, which precedes a report.
  Switches recorded;
  auto run = Launch(
      {.start_method = StartMethod::kSpawn},
      [](const fs::path& folder, StartMethod method, const Switches& recorded) {
        Job doomed(WithHang(200), "out.parquet", folder);
        doomed.options.on_progress = [&](const BatchProgress& progress) {
          recorded.rows_done() = progress.succeeded;
        };
        return doomed.Run({.start_method = method});
      },
      job.folder, GetParam(), recorded);
  ASSERT_OK(run);
  // One batch hangs, and another may wait behind it.
  ASSERT_TRUE(test::Eventually([&] { return recorded.rows_done() >= 184; }));
  EXPECT_TRUE(Fails(job.Try(context()), StatusCode::kUnavailable));
  ASSERT_OK(run->Signal(SIGKILL));
  EXPECT_FALSE(run->Join(test::kPatience).ok());
  EXPECT_FALSE(fs::exists(job.options.output));

  job.switches.mended() = 1;
  ASSERT_OK(job.Try(context()));
  EXPECT_LE(job.switches.rows_done(), 16);
  EXPECT_EQ(job.Output(), Embedded(200));
}

TEST_P(TableJobTest, SigtermStopsAJobWithItsSummaryAndItResumes) {
  Job job(WithHang(200), "out.parquet");
  Switches recorded;
  auto run = Launch(
      {.start_method = StartMethod::kSpawn,
       .process = {.standard_output = Stdio::Capture()}},
      [](const fs::path& folder, StartMethod method, const Switches& recorded) {
        StopBatchJobsOnSignals();
        Job stopped(WithHang(200), "out.parquet", folder);
        stopped.options.on_progress = [&](const BatchProgress& progress) {
          recorded.rows_done() = progress.succeeded;
        };
        std::_Exit(PrintBatchReport(stopped.Try({.start_method = method})));
      },
      job.folder, GetParam(), recorded);
  ASSERT_OK(run);
  ASSERT_TRUE(test::Eventually([&] { return recorded.rows_done() >= 184; }));
  ASSERT_OK(run->Signal(SIGTERM));
  run->Join(test::kPatience).IgnoreError();
  EXPECT_EQ(run->exit_info().value().exit_code, 128 + SIGTERM);
  const int64_t done = recorded.rows_done();
  EXPECT_THAT(run->captured_output().text,
              AllOf(StartsWith(absl::StrCat(done, " succeeded, 0 failed")),
                    HasSubstr("SIGTERM")));
  EXPECT_FALSE(fs::exists(job.options.output));

  job.switches.mended() = 1;
  EXPECT_EQ(job.Run(context()), absl::StrCat(200 - done, " 0 ", done));
  EXPECT_EQ(job.Output(), Embedded(200));
}

TEST(TableRecordTest, AnOutputOfOnlyErrorsDoesNotBlockAnotherModel) {
  for (const char* output : {"out.parquet", "out.jsonl", "out.npy"}) {
    Job job({"refuse", "refuse"}, output);
    EXPECT_EQ(job.Run(), "0 2 0");
    const std::string errors = test::ReadFile(job.options.output);
    job.options.settings["model"] = "second";
    job.switches.mended() = 1;
    test::WriteFile(job.options.output, "precious");
    EXPECT_TRUE(Fails(job.Try(), StatusCode::kFailedPrecondition, "no record"));
    test::WriteFile(job.options.output, errors);
    EXPECT_EQ(job.Run(), "2 0 0");
  }
}

TEST(TableRecordTest, WhatAKilledMergeLeftIsRemovedByTheShardThatOwnsIt) {
  Job job(Numbers(3));
  const auto leave = [&](const fs::path& output, uint32_t key) {
    const fs::path path =
        job.folder /
        absl::StrCat(internal::kPartialFilePrefix,
                     internal::batch::PartialTagOfMerge(output, key), "1-0-2");
    test::WriteFile(path, "half");
    return path;
  };
  const fs::path first = leave(job.options.output, 0);
  const fs::path last = leave(job.options.output, UINT32_MAX);
  const fs::path foreign = leave(job.folder / "other.jsonl", 0);
  job.options.shard = Shard{0, 2};
  ASSERT_OK(job.Try());
  EXPECT_FALSE(fs::exists(first));
  EXPECT_TRUE(fs::exists(last));
  job.options.shard = Shard();
  ASSERT_OK(job.Try());
  EXPECT_FALSE(fs::exists(last));
  EXPECT_TRUE(fs::exists(foreign));
}

TEST(TableRecordTest, ScatteredRowsDoNotKeepTheirChunksInMemory) {
  constexpr int kFailures = 12;
  constexpr int kApart = 4100;
  Lines texts(size_t{kFailures} * kApart, std::string(100, 'x'));
  for (size_t i = 0; i < texts.size(); i += kApart) texts[i] = "refuse";
  Job job(texts, "out.npy");
  job.options.batch_size = 1000;
  EXPECT_EQ(job.Run(), "49188 12 0");
  const int64_t before = arrow::default_memory_pool()->bytes_allocated();
  int64_t most = 0;
  Lines names;
  job.options.on_failure = [&](std::string_view name, const absl::Status&) {
    names.emplace_back(name);
    most = std::max(most, arrow::default_memory_pool()->bytes_allocated());
  };
  EXPECT_EQ(job.Run(), "0 12 49188");
  EXPECT_LT(most - before, 100 * std::ssize(texts) / 3);
  EXPECT_THAT(names, testing::Contains(R"(row 8201 (id "008200"))"));
}

TEST(TableShardTest, AnEditBetweenShardsIsNamedWithItsRemedy) {
  Job job(Lines(200, "1"), "out.parquet");
  job.options.shard = Shard{0, 2};
  ASSERT_OK(job.Try());
  job.SetTexts(Numbers(200));
  job.options.shard = Shard{1, 2};
  testing::internal::CaptureStdout();
  PrintBatchReport(job.Try());
  EXPECT_THAT(testing::internal::GetCapturedStdout(),
              HasSubstr("changed after its shard ran. If none does, run them"));
  EXPECT_FALSE(fs::exists(job.options.output));
  job.options.shard = Shard{0, 2};
  ASSERT_OK(job.Try());
  EXPECT_EQ(job.Output(), Embedded(200));
}

TEST(TableFailureTest, CellsThatTakeNoRoomCountTowardsTheLimit) {
  constexpr int64_t kCount = int64_t{1} << 40;
  const auto numbers = [](const auto& type, const Lines& cells) {
    return OneColumn("", type, cells)->column(0);
  };
  const auto lists = [&](const Lines& offsets, const arrow::Array& values) {
    return *arrow::LargeListArray::FromArrays(*numbers(arrow::int64(), offsets),
                                              values);
  };
  const auto nulls = lists({"0", absl::StrCat(kCount), absl::StrCat(kCount)},
                           arrow::NullArray(kCount));
  // No one list is past the limit here, but the two together are.
  const int64_t most = kMaxTableRowBytes;
  const auto nested = lists(
      {"0", "2", "2"},
      *lists({"0", "9", absl::StrCat(most + 9)}, arrow::NullArray(most + 9)));
  const auto in_union = *arrow::SparseUnionArray::Make(
      *numbers(arrow::int8(), {"0", "0"}), {nulls});
  for (const auto& column : arrow::ArrayVector{nested, nulls, in_union}) {
    Job job({});
    job.options.inputs = job.folder / "in.arrow";
    const auto schema = arrow::schema({{"text", column->type()}});
    auto options = arrow::ipc::IpcWriteOptions::Defaults();
    options.allow_64bit = true;
    const auto writer = *arrow::ipc::MakeFileWriter(
        *arrow::io::FileOutputStream::Open(job.options.inputs), schema,
        options);
    ASSERT_TRUE(
        writer->WriteRecordBatch(*arrow::RecordBatch::Make(schema, 2, {column}))
            .ok());
    ASSERT_TRUE(writer->Close().ok());
    const auto run = [&] {
      return RunTableJob(
          {}, job.options,
          [](const Rows&) { return OneColumn("y", arrow::int8(), {"1"}); },
          &NoSetup);
    };
    job.options.id_column = "text";
    EXPECT_TRUE(Fails(run(), StatusCode::kInvalidArgument, "id of row 1"));
    if (column == nested) continue;  // Each pass over it takes a while.
    job.options.id_column = "";
    EXPECT_OK(run());
    EXPECT_THAT(job.failures,
                ElementsAre(StartsWith("row 1: The row is past")));
  }
}

TEST(TableRecordTest, OnlyChangedRowsRunAgain) {
  Lines texts = Numbers(100);
  texts[40] = "77";
  Job job(texts, "out.parquet");
  EXPECT_EQ(job.Run(), "100 0 0");
  fs::remove(job.options.output);
  EXPECT_EQ(job.Run(), "0 0 100");
  job.SetTexts(Numbers(103));
  EXPECT_EQ(job.Run(), "4 0 99");
  EXPECT_EQ(job.Output(), Embedded(103));

  texts = Numbers(50);
  texts[49] = "refuse";
  job.SetTexts(texts);
  EXPECT_EQ(job.Run(), "0 1 49");
  EXPECT_EQ(job.Output().size(), 50);
  EXPECT_THAT(job.Output().back(), StartsWith(R"("0049" null)"));
}

TEST(TableRecordTest, AChangeDuringTheRunIsNoticed) {
  Job job({"1", "refuse"});
  job.options.on_failure = [&](std::string_view, const absl::Status&) {
    job.SetTexts({"2", "refuse"});
  };
  EXPECT_TRUE(Fails(job.Try(), StatusCode::kAborted, "input changed"));
  EXPECT_FALSE(fs::exists(job.options.output));
}

TEST(TableRecordTest, AnotherModelOrColumnIsRefused) {
  Job job(Numbers(3));
  EXPECT_EQ(job.Run(), "3 0 0");
  job.options.columns = {"id"};
  EXPECT_TRUE(Fails(job.Try(), StatusCode::kFailedPrecondition, "columns was"));
  job.options.columns = {"text"};
  job.options.settings["model"] = "second";
  EXPECT_TRUE(Fails(job.Try(), StatusCode::kFailedPrecondition, "model was"));
}

TEST(TableRecordTest, ATornEntryIsDoneAgain) {
  Job job(Numbers(16), "out.parquet");
  EXPECT_EQ(job.Run(), "16 0 0");
  const fs::path log = job.folder / ".out.parquet.tine-batch/part-0-of-1.log";
  fs::resize_file(log, fs::file_size(log) - 10);
  EXPECT_EQ(job.Run(), "8 0 8");
  EXPECT_EQ(job.Output(), Embedded(16));
}

// The fixture is what shard 1 of 3 left. Do not edit it.
TEST(TableRecordTest, AStoredRecordOfFormat1Resumes) {
  Lines texts = Numbers(100);
  Job job(texts, "out.parquet");
  fs::copy("tests/table/fixtures/format_1",
           job.folder / ".out.parquet.tine-batch");
  job.options.shard = Shard{1, 3};
  EXPECT_EQ(job.Run(), "0 0 32");
  job.options.shard = Shard();
  EXPECT_EQ(job.Run(), "68 0 32");
  EXPECT_EQ(job.Output(), Embedded(100));
}

TEST(TableShardTest, ShardsShareTheRowsAndMayChangeInNumber) {
  Job job(Numbers(1000), "out.parquet");
  int64_t done = 0;
  for (const int index : {3, 1}) {
    job.options.shard = Shard{index, 4};
    const absl::StatusOr<BatchReport> report = job.Try();
    ASSERT_OK(report);
    EXPECT_NEAR(report->succeeded, 250, 64);
    EXPECT_TRUE(report->awaits_other_shards);
    EXPECT_FALSE(fs::exists(job.options.output));
    done += job.switches.rows_done();
  }
  for (const int index : {0, 1, 2}) {
    job.options.shard = Shard{index, 3};
    ASSERT_OK(job.Try());
    done += job.switches.rows_done();
  }
  EXPECT_EQ(done, 1000);
  EXPECT_EQ(job.Output(), Embedded(1000));
}

TEST(TableFailureTest, AJobStopsWhenItsFirstRowsAllFail) {
  for (const char* bad : {"refuse", "one,too many"}) {
    Lines texts(400, bad);
    texts.emplace_back("1");
    Job job(texts);
    EXPECT_TRUE(Fails(job.Try(), StatusCode::kAborted, "all failed"));
    EXPECT_LT(job.failures.size(), 200);
    job.options.max_initial_failures = 0;
    EXPECT_EQ(job.Run(), "1 400 0");
    // A job that has a result goes on, wherever that is.
    job.options.max_initial_failures = std::nullopt;
    EXPECT_EQ(job.Run(), "0 400 1");
  }
}

TEST(TableFailureTest, TheLogWarnsOfRowsWithNothingToRun) {
  Job job({"0", "", "a,b", ""});
  job.options.print_log = true;
  testing::internal::CaptureStderr();
  EXPECT_EQ(job.Run(), "3 1 0");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("columns are empty in row 2 and 1 more"));
}

TEST(TableFailureTest, MistakesAreRefusedBeforeAnythingIsWritten) {
  Job job(Numbers(3));
  job.options.columns = {"body"};
  EXPECT_TRUE(Fails(job.Try(), StatusCode::kInvalidArgument,
                    R"(no column "body". The columns are "id", "text")"));
  job.options.columns = {};
  job.options.output = job.folder / "out.csv";
  EXPECT_TRUE(Fails(job.Try(), StatusCode::kInvalidArgument, ".parquet"));
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator(job.folder)), 1);

  job.options.output = job.folder / "theirs.jsonl";
  test::WriteFile(job.options.output, "precious");
  EXPECT_TRUE(Fails(job.Try(), StatusCode::kFailedPrecondition, "no record"));
  job.options.output = job.folder / "out.jsonl";
  job.SetTexts({});
  EXPECT_TRUE(Fails(job.Try(), StatusCode::kNotFound, "no rows"));
}

TEST(TableFailureTest, ResultsThatFitNoOutputAreRefused) {
  const auto run = [](std::string_view output, Rows (*process)(Rows)) {
    Job job({"[1]", "[]"}, output);
    job.options.batch_size = 1;
    return RunTableJob({}, job.options, process, &NoSetup);
  };
  const auto refused = [](const auto& report, std::string_view text) {
    return Fails(report, StatusCode::kInvalidArgument, text);
  };
  const auto ragged = [](Rows rows) {
    return OneColumn("y", arrow::list(arrow::int8()), TextsOf(rows));
  };
  EXPECT_OK(run("out.parquet", ragged));
  EXPECT_TRUE(refused(run("out.npy", ragged), "have one shape"));
  EXPECT_TRUE(refused(run("out.npy", &Copy), "holds just one, of numbers"));
  EXPECT_TRUE(refused(run("out.jsonl",
                          [](Rows rows) {
                            return OneColumn(TextsOf(rows)[0], arrow::int8(),
                                             {"1"});
                          }),
                      "the same in every call"));
  EXPECT_TRUE(refused(
      run("out.jsonl",
          [](Rows) { return OneColumn("error", arrow::int8(), {"1"}); }),
      "which the job adds"));
  EXPECT_EQ(run("out.npy", [](Rows) { return Rows(); })->failed, 2);
}

TEST(TableOutputTest, JsonLinesHoldEachKindOfValue) {
  Job job({}, "out.jsonl");
  job.options.inputs = job.folder / "in.jsonl";
  test::WriteFile(job.options.inputs,
                  "{\"id\": 7, \"text\": 1}\n{\"id\": 8,\n");
  ASSERT_OK(RunTableJob(
      {}, job.options,
      [](const Rows&) {
        return OneColumn(
            "a\"b",
            arrow::struct_({{"f", arrow::list(arrow::float32())},
                            {"s", arrow::utf8()},
                            {"b", arrow::binary()},
                            {"d", arrow::date32()}}),
            {R"({"f": [0.1, 2, NaN, null], "s": "é\"", "b": "hi", "d": 1})"});
      },
      &NoSetup));
  EXPECT_THAT(test::ReadFile(job.options.output),
              StartsWith(R"({"id":7,"a\"b":{"f":[0.1,2.0,null,null],"s":"é\"",)"
                         R"("b":"aGk=","d":"1970-01-02"},"error":null})"
                         "\n"
                         R"({"id":8,"a\"b":null,"error":"Line 2: )"));
}

TEST(TableOutputTest, AFailedRowOfAnNpyFileIsNan) {
  const Job job({"refuse", "1"}, "out.npy");
  EXPECT_EQ(job.Run(), "1 1 0");
  const absl::StatusOr<Tensor> array = ReadNpy(job.options.output);
  ASSERT_OK(array);
  EXPECT_EQ(array->ToString(), "float32[2, 2]");
  EXPECT_THAT(*array->ToVector<float>(),
              ElementsAre(testing::IsNan(), testing::IsNan(), 1, 1.5));
}

TEST(TableOutputTest, IntegersBecomeFloatsOnlyWhereNanIsNeeded) {
  const Job job({"5", "6"}, "out.npy");
  const auto run = [&] {
    EXPECT_OK(RunTableJob(
        {}, job.options,
        [](const Rows& rows) {
          return OneColumn("y", arrow::int16(), TextsOf(rows));
        },
        &NoSetup));
    return *ReadNpy(job.options.output);
  };
  EXPECT_THAT(*run().ToVector<int16_t>(), ElementsAre(5, 6));
  job.SetTexts({"5", "a,b"});
  EXPECT_THAT(*run().ToVector<double>(), ElementsAre(5, testing::IsNan()));
}

TEST(TableOutputTest, AFolderOfMixedFormatsGivesOneTable) {
  Job job(Numbers(2), "first.parquet");
  EXPECT_EQ(job.Run(), "2 0 0");
  const fs::path folder = job.folder / "tables";
  fs::create_directory(folder);
  fs::copy(job.options.output, folder / "a.parquet");
  test::WriteFile(folder / "b.jsonl", "{\"id\": 5, \"y\": 1}\n{\"id\": 6, ?\n");
  test::WriteFile(folder / "notes.txt", "");
  job.options.inputs = folder;
  job.options.output = folder / "out.parquet";
  job.options.columns = {"y"};
  // The second run must not take the first one's output for an input.
  for (int run = 0; run < 2; ++run) {
    const absl::StatusOr<BatchReport> report = RunTableJob(
        {}, job.options,
        [](const Rows& rows) {
          const std::string type = rows->column(0)->type()->name();
          return OneColumn("y", arrow::utf8(),
                           Lines(rows->num_rows(), '"' + type + '"'));
        },
        &NoSetup);
    ASSERT_OK(report);
    EXPECT_THAT(report->skipped_files, ElementsAre(testing::Pair(".txt", 1)));
    EXPECT_THAT(job.Output(),
                ElementsAre(R"("000" "list" null)", R"("001" "list" null)",
                            R"("5" "utf8" null)", StartsWith(R"("6" null)")));
  }
  EXPECT_THAT(job.failures[0], StartsWith("b.jsonl, row 2 (id 6): Line 2"));
}

TEST(TableOutputTest, TheIdColumnIsWrittenOnce) {
  Job job({"NA"});
  job.options.columns = {};
  ASSERT_OK(RunTableJob({}, job.options, &Copy, &NoSetup));
  EXPECT_EQ(test::ReadFile(job.options.output),
            "{\"id\":\"000\",\"text\":\"NA\",\"error\":null}\n");
}

TEST(TableOutputTest, ABinaryRowPastTheLimitFailsAlone) {
  Job job({"1", absl::StrCat(kMaxTableRowBytes + 1), "2"}, "big.parquet");
  ASSERT_OK(RunTableJob(
      {}, job.options,
      [](const Rows& rows) {
        Lines cells;
        for (const std::string& size : TextsOf(rows)) {
          cells.push_back('"' + std::string(std::stoi(size), '1') + '"');
        }
        return OneColumn("text", arrow::utf8(), cells);
      },
      &NoSetup));
  job.options.inputs = std::exchange(job.options.output, job.folder / "b.npy");
  EXPECT_EQ(job.Run(), "2 1 0");
  EXPECT_THAT(job.failures, ElementsAre(HasSubstr("limit of 32 MiB")));
}

// Appends `suffix` to each text, and dies at the text "die".
Rows Append(const std::string& suffix, const Rows& rows) {
  Lines cells;
  for (const std::string& text : TextsOf(rows)) {
    if (text == "die") raise(SIGKILL);
    cells.push_back(absl::StrCat("\"", text, suffix, "\""));
  }
  return OneColumn("longer", arrow::utf8(), cells);
}

TEST_P(TableJobTest, APreparingStageFeedsTheModelAndEitherMayCrash) {
  Job job({"1", "die", "2", "cras", "3"});
  job.options.preparing_pool.workers = 2;
  const auto run = [&](const char* suffix) {
    return RunTableJob(
        context(), job.options,
        PrepareWith(
            &Append, [](std::string text) { return text; }, suffix),
        &Embed, &Keep, job.switches);
  };
  const absl::StatusOr<BatchReport> report = run("h");
  ASSERT_OK(report);
  EXPECT_EQ(report->succeeded, 3);
  EXPECT_TRUE(report->busy.has_value());
  EXPECT_THAT(job.failures, testing::UnorderedElementsAre(
                                StartsWith("row 2 "), StartsWith("row 4 ")));

  job.SetTexts({"1", "7", "2", "8", "3"});
  EXPECT_EQ(run("0").value().already_done, 3);
  EXPECT_THAT(job.Output().at(3), HasSubstr("80.5"));
}

}  // namespace
}  // namespace tine
