#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "arrow/array/array_base.h"
#include "arrow/io/file.h"
#include "arrow/ipc/writer.h"
#include "arrow/json/from_string.h"
#include "arrow/record_batch.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/launcher/table/internal/read/reader.h"
#include "tine/launcher/table/internal/read/text_buffer.h"
#include "tine/launcher/table/limits.h"
#include "tine/serialization/formats/npy.h"
#include "tine/tests/support/support.h"
#include "tine/tests/table/read_back.h"

namespace tine {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using internal::table::WantedColumns;
using test::Fails;
using test::Lines;
using test::ReadBack;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using namespace std::string_literals;

const WantedColumns kIdAndText = {.columns = {"text"}, .id = "id"};

absl::StatusOr<Lines> TryRead(std::string_view name, std::string_view contents,
                              const WantedColumns& wanted = kIdAndText) {
  const fs::path path = test::MakeFolder() / name;
  test::WriteFile(path, contents);
  return ReadBack(path, wanted);
}

Lines Read(std::string_view name, std::string_view contents,
           const WantedColumns& wanted = kIdAndText) {
  const absl::StatusOr<Lines> lines = TryRead(name, contents, wanted);
  return lines.ok() ? *lines : Lines{lines.status().ToString()};
}

TEST(CsvTest, FilesAsPeopleSaveThemReadLikeCleanOnes) {
  for (const std::string_view contents : {
           "id,text\n0007,\"a, b\"\n1e5,NULL\n",
           "id,text\n0007,\"a, b\"\n1e5,NULL",
           "\xef\xbb\xbfid,text\r\n0007,\"a, b\"\r\n1e5,NULL\r\n",
           "id,text\r0007,\"a, b\"\r1e5,NULL\r",
           "id;text\n0007;a, b\n1e5;NULL\n",
           "id\ttext\n0007\ta, b\n1e5\tNULL\n",
           "id|text\n0007|a, b\n1e5|NULL\n",
           "sep=:\nid:text\n0007:a, b\n1e5:NULL\n",
           "\"id\",\"text\"\n\"0007\",\"a, b\" \n\"1e5\",\"NULL\"\n\"\",\"\"\n",
           "id, text\n0007, \"a, b\"\n1e5, NULL\n",
           "\nid,text\n\n0007,\"a, b\"\n  \n,\n1e5,NULL\n\n\n",
           "id,text,\n0007,\"a, b\",\n1e5,NULL,\n",
           "id,text\n0007,\"a, b\",\n1e5,NULL,\n",
           "id,text,\n0007,\"a, b\"\n1e5,NULL\n",
           "id,text\r\r\n0007,\"a, b\"\r\r\n1e5,NULL\r\r\n",
           "Reviews\n\nid,text\n0007,\"a, b\"\n1e5,NULL\n",
           "Reviews;\nid;text\n0007;a, b\n1e5;NULL\n",
           "# From: a, b\nid,text\n0007,\"a, b\"\n1e5,NULL\n",
       }) {
    EXPECT_THAT(Read("A.CSV", contents),
                ElementsAre(R"("0007" "a, b")", R"("1e5" "NULL")"))
        << contents;
    EXPECT_EQ(Read("a.tsv", contents, {}), Read("a.csv", contents)) << contents;
  }
}

TEST(CsvTest, NamesFindTheHeaderAndItsColumns) {
  EXPECT_THAT(Read("a.csv", "Sales, May\n,Text ,x,ID\n0,a,b,7\n"),
              ElementsAre(R"("7" "a")"));
  EXPECT_THAT(Read("a.csv", "id,Text,text\n7,a,b\n"),
              ElementsAre(R"("7" "b")"));
  EXPECT_THAT(Read("a.csv", "Text\nid,text\n7,a\n", {.columns = {"text"}}),
              ElementsAre(R"("a")"));
}

TEST(CsvTest, ATitleThatHoldsTheWantedNameIsNoHeader) {
  const WantedColumns reviews = {.columns = {"reviews"}};
  for (const std::string_view title :
       {"Reviews\nExported in May\n", "Reviews,\n", "Reviews\n\n",
        "Reviews; May\n", "Reviews\nMay 1, 2024\n\n", "Reviews, May, all\n"}) {
    EXPECT_THAT(
        Read("a.csv", absl::StrCat(title, "id,reviews\n7,a\n"), reviews),
        ElementsAre(R"("a")"))
        << title;
  }
  for (const std::string_view title :
       {"Reviews\nMay 1, 2024\n", "Reviews, May\n\n"}) {
    EXPECT_THAT(
        Read("a.csv", absl::StrCat(title, "id,reviews\n7,a\n"), reviews),
        ElementsAre(HasSubstr(R"(or "id,reviews". Name another)")))
        << title;
  }
  // Nor is a row that holds it.
  EXPECT_THAT(Read("a.csv", "id,reviews\n1,reviews\n2,b\n", reviews),
              ElementsAre(R"("reviews")", R"("b")"));
  EXPECT_THAT(Read("a.csv", "reviews\nbad, reviews\nb\n", reviews),
              ElementsAre(R"("bad, reviews")", R"("b")"));
}

TEST(CsvTest, WithNoNamesADoubtfulHeaderIsRefused) {
  for (const std::string_view title :
       {"Sales, May\n\n", "Sales, May\n", "Sales, May\nBy A, B\n\n"}) {
    const std::string contents = absl::StrCat(title, "id,text\n1,a\n");
    EXPECT_TRUE(Fails(TryRead("a.csv", contents, {}),
                      StatusCode::kInvalidArgument,
                      R"(could be "Sales, May" or "id,text". Name a column)"));
    EXPECT_THAT(Read("a.csv", contents), ElementsAre(R"("1" "a")"));
  }
  for (const char* contents : {"1.5,2\n3,4\n", "a;1,5\nb;2\n", "7\n8\n"}) {
    EXPECT_TRUE(Fails(TryRead("a.csv", contents, {}),
                      StatusCode::kInvalidArgument, "may not be a header"));
  }
  EXPECT_THAT(Read("a.csv", "id,2024\n1,a\n", {.id = "id"}),
              ElementsAre(R"("1" "1" "a")"));
  EXPECT_THAT(Read("a.csv", "name,age\na,NA\nb,3\n", {}),
              ElementsAre(R"("a" "NA")", R"("b" "3")"));
}

TEST(CsvTest, EmptyCellsAtTheEndCount) {
  const auto too_wide = StartsWith(R"("1" !Line 2: The row has)");
  for (const char* contents : {"id,text,note\n1,Hello, world,\n2,b,\n",
                               "id,text,\n1,Hello, world,\n2,b,\n"}) {
    EXPECT_THAT(Read("a.csv", contents), ElementsAre(too_wide, R"("2" "b")"));
  }
  EXPECT_THAT(Read("a.csv", "id,text,note\n1,a, b,\n2,c, d,\n3,e,\n"),
              ElementsAre(too_wide, HasSubstr("!Line 3"), R"("3" "e")"));
  for (const char* contents : {"id,text,\n1,Hello, world\n2,b\n3,c\n",
                               "id,text\n1,Hello, world,\n2,b,\n3,c,\n"}) {
    EXPECT_THAT(Read("a.csv", contents),
                ElementsAre(too_wide, R"("2" "b")", R"("3" "c")"));
  }
  EXPECT_THAT(Read("a.csv", "id,text,\n1,a,checked"),
              ElementsAre(R"("1" "a")"));
}

TEST(CsvTest, QuotesAroundWholeRowsAreTextInATsvFileThatQuotesNothing) {
  EXPECT_THAT(
      Read("a.tsv", "id\ttext\n1\t\"Stop.\n2\tb\r\n\n3\tNow.\"\n4\t5\" nail\n"),
      ElementsAre(R"("1" "\"Stop.")", R"("2" "b")", R"("3" "Now.\"")",
                  R"("4" "5\" nail")"));
  EXPECT_THAT(
      Read("a.tsv", "text\tid\n\"Hi\" she said\t0\n\"a\t1\nb\"\t2\n"),
      ElementsAre(R"("0" "\"Hi\" she said")", R"("1" "\"a")", R"("2" "b\"")"));
  // As Python's csv module and spreadsheets write a line break and a tab.
  EXPECT_THAT(Read("a.tsv", "id\ttext\n1\t\"a\nb\tc\"\n2\td\n"),
              ElementsAre(R"("1" "a\u000ab\u0009c")", R"("2" "d")"));
  for (const char* contents :
       {"id\ttext\n1\t\"a\nb\"\n", "id\ttext\t\n1\t\"a\nb\"\t\n",
        "text\tid\n\"a\nb\"\t1\n"}) {
    EXPECT_THAT(Read("a.tsv", contents), ElementsAre(R"("1" "a\u000ab")"));
  }
}

TEST(CsvTest, AFileOfOneColumnHasNoDelimiter) {
  EXPECT_THAT(Read("a.csv", "text\n\"Hi\" she said\n\"a\nb\"\n\"open\nc",
                   {.columns = {"text"}}),
              ElementsAre(R"("\"Hi\" she said")", R"("a\u000ab")",
                          R"("\"open")", R"("c")"));
  EXPECT_THAT(Read("a.csv", "text\na, b\n\"c; d\"\n\n\"\"\nNA\n",
                   {.columns = {"text"}}),
              ElementsAre(R"("a, b")", R"("c; d")", R"("")", R"("NA")"));
}

TEST(CsvTest, QuotesHoldLineBreaksAndQuotes) {
  EXPECT_THAT(
      Read("a.csv", "id,text\n1,\"a\n\nb \"\"c\"\"\"\n2,5\" nail\n3,\n"),
      ElementsAre(R"("1" "a\u000a\u000ab \"c\"")", R"("2" "5\" nail")",
                  R"("3" "")"));
  EXPECT_THAT(
      Read("a.tsv", "id\ttext\n1\t\"Hi\" she said\n2\t\"open\n3\tc\n"),
      ElementsAre(R"("1" "\"Hi\" she said")", R"("2" "\"open")", R"("3" "c")"));
}

TEST(CsvTest, AMalformedRowFailsAlone) {
  EXPECT_THAT(
      Read(
          "a.csv",
          "id,text\r\n1,a,b\r\n2\r\n3,\"open\r\n4,d\r\n5,\"e\"\r\n6,caf\xe9\r\n"
          "7,a\0b\r\n8,\"open\r\n9,z"s),
      ElementsAre(StartsWith(R"("1" !Line 2: The row has 3 cells)"),
                  StartsWith(R"("2" !Line 3: The row has 1 cell,)"),
                  StartsWith(R"("3" !Line 4: A quoted cell is not closed)"),
                  R"("4" "d")", R"("5" "e")",
                  StartsWith(R"("6" !Line 7: The column "text" is not UTF-8)"),
                  StartsWith(R"("7" !Line 8: The row holds a zero byte)"),
                  StartsWith(R"("8" !Line 9: A quoted cell)"), R"("9" "z")"));
  // " b" is not the id.
  EXPECT_THAT(Read("a.csv", "text,id\na, b,1\n"),
              ElementsAre(StartsWith("null !Line 2")));
}

TEST(CsvTest, RecordsMayStraddleTheBuffer) {
  // Moves the buffer's end over every byte of the second row.
  const std::string row = "2,\"a\"\"\r\nb\"\r\n";
  for (size_t inside = 0; inside <= row.size(); ++inside) {
    std::string contents = "id,text\r\n1,";
    contents.resize(internal::table::kSampleBytes - inside - 2, 'x');
    const Lines lines = Read("a.csv", contents + "\r\n" + row + "3\r\n");
    ASSERT_EQ(lines.size(), 3) << inside;
    EXPECT_EQ(lines[1], R"("2" "a\"\u000d\u000ab")");
    EXPECT_THAT(lines[2], StartsWith(R"("3" !Line 5)"));
  }
}

TEST(CsvTest, WhatCannotBeReadIsRefusedWithItsCause) {
  const auto refused = [](const absl::StatusOr<Lines>& lines,
                          std::string_view text) {
    return Fails(lines, StatusCode::kInvalidArgument, text);
  };
  EXPECT_TRUE(refused(TryRead("a.csv", "Title\n\nid;body\n1;a\n2;b\n"),
                      R"(no column "text". The columns are "id", "body")"));
  EXPECT_TRUE(refused(TryRead("a.csv", "id,text,text\n1,a,b\n"),
                      R"(Several columns are named "text")"));
  EXPECT_TRUE(refused(TryRead("a.csv", "text\na,b\nc,d\n", {}),
                      R"(The header could be "text" or "a,b")"));
  EXPECT_TRUE(refused(TryRead("a.xlsx", "x"), "Give a .parquet"));
  EXPECT_TRUE(Fails(TryRead("a.csv", "\xff\xfei\0d\0"s), StatusCode::kDataLoss,
                    "UTF-16"));
  EXPECT_TRUE(Fails(TryRead("a.parquet", "version https://git-lfs.github.com"),
                    StatusCode::kDataLoss, "git lfs pull"));
  EXPECT_TRUE(Fails(TryRead("a.parquet", "PAR1 and then nothing"),
                    StatusCode::kDataLoss, "a.parquet: The file is damaged"));
}

TEST(TextTest, ARowPastTheLimitFailsAlone) {
  const std::string huge(kMaxTableRowBytes, 'x');
  EXPECT_THAT(
      Read("a.csv", absl::StrCat("id,text\n1,", huge, "\n2,b\n")),
      ElementsAre(StartsWith(R"("1" !Line 2: The row is past the limit of 32)"),
                  R"("2" "b")"));
  EXPECT_THAT(Read("a.jsonl", absl::StrCat(R"({"id":1,"text":")", huge, "\"}\n",
                                           R"({"id":2,"text":"b"})")),
              ElementsAre(StartsWith("1 !Line 1: The row is past the limit"),
                          R"(2 "b")"));
}

TEST(TextTest, AQuotedCellPastTheLimitFailsWithAllItsLines) {
  const std::string half(kMaxTableRowBytes / 2, 'x');
  const std::string open =
      absl::StrCat("id,text\n1,\"a\n2,", half, "\n3,", half, "\n4,d");
  EXPECT_THAT(
      Read("a.csv", open + "\"\"\n\"\n5,e\n6\n"),
      ElementsAre(StartsWith(R"("1" !Line 2: The row is past the limit)"),
                  R"("5" "e")", StartsWith(R"("6" !Line 8)")));
  // A quote that nothing closes costs only its own line.
  EXPECT_THAT(Read("a.csv", open, {.columns = {"id"}}),
              ElementsAre(StartsWith("!Line 2: A quoted cell is not closed"),
                          R"("2")", R"("3")", R"("4")"));
  EXPECT_THAT(Read("a.tsv",
                   absl::StrCat("id\ttext\n0\t5\" nail\n1\t\"a\n2\t", half,
                                "\n3\t", half, "\n4\td\"\n"),
                   {.columns = {"id"}}),
              ElementsAre(R"("0")", R"("1")", R"("2")", R"("3")", R"("4")"));
}

TEST(JsonLinesTest, EveryValueArrivesAsText) {
  EXPECT_THAT(
      Read("a.JSONL",
           "\xef\xbb\xbf"
           R"({"id": "0007", "text": "NULL \u00e9"})"
           "\r\n\r\n"
           R"({"text": 1e5, "id": 8}
              {"id": 9, "text": [[1, 2.50], [], {"a": null, "b": ["\""]}]}
              {"id": 10, "text": null, "other": {"text": 1}}
              {"id": 11})"),
      ElementsAre(R"("0007" "NULL é")", R"("8" "1e5")",
                  R"("9" "[[1,2.50],[],{\"a\":null,\"b\":[\"\\\"\"]}]")",
                  R"("10" null)", R"("11" null)"));
}

TEST(JsonLinesTest, PythonsNanIsNull) {
  EXPECT_THAT(Read("a.jsonl", R"({"id": 1, "text": "\" NaN", "x": [NaN]}
                                 {"id": 2, "text": NaN})"),
              ElementsAre(R"(1 "\" NaN")", "2 null"));
}

TEST(JsonLinesTest, AMalformedLineFailsAlone) {
  EXPECT_THAT(
      Read("a.jsonl", absl::StrCat(R"({"id": 1, "text": "cut
                                      {"id": 2, "text": "b"}
                                      [3]
                                      {"id": 4, "text": "a", "text": "b"}
                                      {"id": 5
                                      {"id": 6, "text": "f"} and more
                                      {"id": 7, "text": )",
                                   std::string(100'000, '['))),
      ElementsAre(StartsWith("1 !Line 1: The line is not JSON"), R"(2 "b")",
                  StartsWith("null !Line 3: The line is not a JSON object"),
                  StartsWith(R"(4 !Line 4: The key "text" appears twice)"),
                  StartsWith("null !Line 5"), StartsWith("6 !Line 6"),
                  StartsWith("7 !Line 7: The line is nested past the limit")));
  EXPECT_TRUE(Fails(TryRead("a.json", "[\n {\"id\": 1}\n]"),
                    StatusCode::kInvalidArgument, "one JSON array"));
}

TEST(JsonLinesTest, AColumnMayFirstAppearLate) {
  std::string contents;
  while (contents.size() < 2 * internal::table::kSampleBytes) {
    absl::StrAppend(&contents, R"({"id":1,"x":")", std::string(999, 'x'),
                    "\"}\n");
  }
  EXPECT_EQ(Read("a.jsonl", contents + R"({"id":2,"text":"a"})").back(),
            R"(2 "a")");
  EXPECT_TRUE(Fails(TryRead("a.jsonl", contents), StatusCode::kInvalidArgument,
                    R"(The columns are "id", "x")"));
}

TEST(NpyRowsTest, RowsAreNestedLists) {
  const fs::path path = test::MakeFolder() / "a.npy";
  ASSERT_OK(WriteNpy(
      path, *Tensor::FromValues<int16_t>({2, 1, 3}, {1, 2, 3, 4, 5, 6})));
  EXPECT_EQ(*ReadBack(path, {.columns = {"any"}}),
            (Lines{"[[1,2,3]]", "[[4,5,6]]"}));
  EXPECT_TRUE(Fails(ReadBack(path, {.columns = {"a", "b"}}),
                    StatusCode::kInvalidArgument, R"(columns are "values")"));
  ASSERT_OK(WriteNpy(path, *Tensor::FromValues<bool>({2}, {true, false})));
  EXPECT_EQ(*ReadBack(path), (Lines{"true", "false"}));
}

TEST(NpyRowsTest, FortranOrderAndBigEndianAcrossChunks) {
  constexpr int kRows = 5000;
  const std::string header =
      "{'descr':'>u2','fortran_order':True,'shape':(5000,2)}\n";
  std::string contents = absl::StrCat("\x93NUMPY\1\0"s, "?\0"s, header);
  contents[8] = static_cast<char>(header.size());
  for (int i = 0; i < 2 * kRows; ++i) {
    contents += {static_cast<char>(i >> 8), static_cast<char>(i)};
  }
  const Lines lines = Read("a.npy", contents, {});
  ASSERT_EQ(lines.size(), kRows);
  for (int i = 0; i < kRows; ++i) {
    ASSERT_EQ(lines[i], absl::StrCat("[", i, ",", kRows + i, "]"));
  }
}

void WriteIpc(const fs::path& path, bool with_footer) {
  const arrow::ArrayVector columns = {
      *arrow::json::DictArrayFromJSONString(
          arrow::dictionary(arrow::int8(), arrow::utf8()), "[1, null]",
          R"(["a", "b"])"),
      *arrow::json::ArrayFromJSONString(arrow::boolean(), "[true, false]"),
      *arrow::json::ArrayFromJSONString(arrow::int32(), "[7, 8]")};
  const auto schema = arrow::schema({{"text", columns[0]->type()},
                                     {"other", columns[1]->type()},
                                     {"id", columns[2]->type()}});
  const auto file = *arrow::io::FileOutputStream::Open(path);
  const auto writer = with_footer ? *arrow::ipc::MakeFileWriter(file, schema)
                                  : *arrow::ipc::MakeStreamWriter(file, schema);
  for (const int count : {2, 0, 1}) {
    const auto batch = arrow::RecordBatch::Make(schema, 2, columns);
    ASSERT_TRUE(writer->WriteRecordBatch(*batch->Slice(0, count)).ok());
  }
  ASSERT_TRUE(writer->Close().ok());
}

TEST(ArrowIpcTest, FilesAndStreamsAreReadWithNoThread) {
  const fs::path path = test::MakeFolder() / "a.arrow";
  for (const bool with_footer : {true, false}) {
    WriteIpc(path, with_footer);
    const int threads = test::ThreadCount();
    EXPECT_EQ(*ReadBack(path, kIdAndText),
              (Lines{R"(7 "b")", "8 null", R"(7 "b")"}));
    EXPECT_EQ(test::ThreadCount(), threads);
    fs::resize_file(path, fs::file_size(path) - 20);
    EXPECT_TRUE(Fails(ReadBack(path), StatusCode::kDataLoss, "damaged"));
  }
}

TEST(ArrowIpcTest, EveryLayoutOfTextArrivesAsUtf8) {
  for (const auto& type : {arrow::large_utf8(), arrow::utf8_view()}) {
    const auto texts =
        *arrow::json::ArrayFromJSONString(type, R"(["a", "b", null])");
    const auto rows = internal::table::AssembleRows(
        {.columns = {0}, .names = {"text"}},
        [&](int /*position*/) { return texts->Slice(1); });
    ASSERT_OK(rows);
    EXPECT_TRUE(rows->columns->column(0)->Equals(
        *arrow::json::ArrayFromJSONString(arrow::utf8(), R"(["b", null])")));
  }
}

TEST(FolderTest, TablesAreReadInOrderOfName) {
  const fs::path folder = test::MakeFolder();
  fs::create_directory(folder / "b");
  test::WriteFile(folder / "b/part.jsonl", R"({"id": 2, "text": "b"})");
  test::WriteFile(folder / "a.csv", "text,id\na,1\n");
  test::WriteFile(folder / "empty.csv", "");
  test::WriteFile(folder / "header.csv", "id,text\n");
  test::WriteFile(folder / "info.json", "{}");
  test::WriteFile(folder / ".hidden.csv", "x");
  EXPECT_EQ(*ReadBack(folder, kIdAndText), (Lines{R"("1" "a")", R"(2 "b")"}));
}

}  // namespace
}  // namespace tine
