// Any bytes, read as CSV or as JSON Lines, give valid rows or an error. And a
// CSV record scans the same however little of what follows it has been read.

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "arrow/util/utf8.h"
#include "tine/launcher/table/internal/read/csv_record.h"
#include "tine/tests/fuzz/fuzz_target.h"
#include "tine/tests/table/read_back.h"

namespace {

namespace table = tine::internal::table;
using tine::fuzz::Require;

void CheckRows(const std::filesystem::path& path, std::string_view bytes,
               const table::WantedColumns& wanted) {
  const auto lines = tine::test::ReadBack(path, wanted);
  // Arrow's parser must accept whatever the record scanner passes on.
  Require(lines.ok() ||
          !absl::StrContains(lines.status().message(), "CSV parse error") ||
          absl::StrContains(bytes, "CSV parse error"));
  if (!lines.ok()) return;
  const auto breaks = std::ranges::count_if(
      bytes, [](char c) { return c == '\n' || c == '\r'; });
  Require(std::ssize(*lines) <= breaks + 1);
  for (const std::string& line : *lines) {
    Require(arrow::util::ValidateUTF8(line));
  }
}

void CheckPrefixes(std::string_view bytes, table::CsvDialect dialect) {
  std::string whole;
  const std::optional<table::CsvRecord> record =
      table::ScanCsvRecord(bytes, /*more_follows=*/false, dialect, 2, whole);
  if (!record) return Require(false);
  for (size_t size = 0; size < std::min<size_t>(bytes.size(), 64); ++size) {
    std::string tidy;
    const std::optional<table::CsvRecord> early = table::ScanCsvRecord(
        bytes.substr(0, size), /*more_follows=*/true, dialect, 2, tidy);
    Require(early ? tidy == whole && early->length == record->length &&
                        early->cells == record->cells
                  : tidy.empty());
  }
}

}  // namespace

std::vector<std::string> tine::fuzz::Seeds() {
  return {
      "id,text\n1,\"a,\"\"b\"\"\n c\"\n2,d\n",
      "\xef\xbb\xbfTitle;;\r\n\r\nid; text;\r\n1; \"a\" ;\r\n;;\r\n",
      "sep=|\n# Note\nid|text\n1|\"open\n2|\xc3\xa9\n",
      "\"id\"\ttext\n1\t\"a\" b\r2\t\n",
      "1\t\"a\n2\tb\"\n3\t\"c\nd\"\n",
      "text\n\"\"\na, b\n",
      R"({"id": 1, "text": "a\u00e9\n"}
{"text": [[1, -0, 2.5e3], {"a": null, "b": true}], "id": "x"}

{"id": 18446744073709551615)",
  };
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  arrow::util::InitializeUTF8();
  for (const char* name : {"a.csv", "a.jsonl"}) {
    const std::filesystem::path path = tine::fuzz::ScratchFolder() / name;
    tine::fuzz::WriteFile(path, bytes);
    CheckRows(path, bytes, {});
    CheckRows(path, bytes, {.columns = {"text"}, .id = "id"});
  }
  CheckPrefixes(bytes, {.delimiter = ',', .padded = true});
  CheckPrefixes(bytes,
                {.delimiter = '\t', .row_cells = 2, .has_stray_quotes = true});
  CheckPrefixes(bytes, {});
  return 0;
}
