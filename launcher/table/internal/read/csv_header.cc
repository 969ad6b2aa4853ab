#include "tine/launcher/table/internal/read/csv_header.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "arrow/csv/parser.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/table/internal/read/columns.h"
#include "tine/launcher/table/internal/read/text_buffer.h"
#include "tine/serialization/adapters/internal/arrow_status.h"
#include "tine/serialization/formats/internal/diagnosis.h"

namespace tine::internal::table {
namespace {

constexpr size_t kSampleRecords = 50;

// One of the first records, as it reads under some delimiter.
struct Candidate {
  CsvHeader header;
  CsvRecord record;
  std::string_view text;
  bool follows_blank = false;
};
using Candidates = std::vector<Candidate>;

absl::StatusOr<std::vector<std::string>> NamesIn(std::string_view tidy,
                                                 const CsvRecord& record) {
  arrow::csv::BlockParser parser(TidyCsvOptions(),
                                 static_cast<int32_t>(record.cells),
                                 /*first_row=*/-1, /*max_num_rows=*/1);
  uint32_t parsed = 0;
  TINE_RETURN_IF_ERROR(FromArrow(parser.ParseFinal(tidy, &parsed)));
  std::vector<std::string> names;
  TINE_RETURN_IF_ERROR(FromArrow(parser.VisitLastRow(
      [&](const uint8_t* data, uint32_t size, bool /*quoted*/) {
        names.emplace_back(absl::StripAsciiWhitespace(
            std::string_view(reinterpret_cast<const char*>(data), size)));
        return arrow::Status::OK();
      })));
  while (!names.empty() && names.back().empty()) names.pop_back();
  return names;
}

// The first well-formed records from `at` on that are not blank.
absl::StatusOr<Candidates> ScanSample(std::string_view sample, size_t at,
                                      bool more_follows,
                                      std::optional<char> delimiter) {
  Candidates found;
  bool follows_blank = false;
  while (at < sample.size() && found.size() < kSampleRecords) {
    std::string tidy;
    const CsvRecord record =
        ScanCsvRecord(sample.substr(at), /*more_follows=*/false,
                      {.delimiter = delimiter, .padded = true}, kEveryCell,
                      tidy)
            .value_or(CsvRecord());
    const std::string_view text = sample.substr(at, record.length);
    const size_t end = at + record.length;
    if (end == sample.size() && more_follows) break;
    at = end + (sample.substr(end).starts_with("\r\n") ? 2 : 1);
    if (record.has_bad_quote || record.has_zero_byte) continue;
    std::vector<std::string> names;
    if (!record.is_blank()) {
      TINE_ASSIGN_OR_RETURN(names, NamesIn(tidy, record));
    }
    if (!names.empty()) {
      const bool padded = record.padded_cells > 0 &&
                          record.padded_cells + 1 >= record.filled_cells;
      found.push_back({{{delimiter, padded}, std::move(names), end},
                       record,
                       text,
                       follows_blank});
    }
    follows_blank = record.is_blank();
  }
  return found;
}

// A record's place among the readings of a sample, one for each delimiter.
struct Choice {
  const Candidate& get() const { return (*reading)[index]; }

  const Candidates* reading = nullptr;
  size_t index = 0;
};

// A record with one cell says nothing for the delimiter that it was read with.
bool FitsItsDelimiter(const Candidate& candidate) {
  return candidate.record.cells > 1 || !candidate.header.dialect.delimiter;
}

std::optional<Choice> FindByNames(const std::vector<Candidates>& readings,
                                  const std::vector<std::string>& wanted) {
  const auto has_all = [&](const Candidate& candidate) {
    return FitsItsDelimiter(candidate) &&
           std::ranges::all_of(wanted, [&](const std::string& one) {
             return std::ranges::any_of(candidate.header.names,
                                        [&](const std::string& name) {
                                          return IsSimilarName(name, one);
                                        });
           });
  };
  // A lone name just above a wider header is a title, so it ranks one lower.
  const auto rank = [](const Choice& choice) {
    const size_t width = choice.get().header.names.size();
    return std::pair(choice.index + (width == 1 ? 1 : 0),
                     -static_cast<int64_t>(width));
  };
  std::optional<Choice> best;
  for (const Candidates& reading : readings) {
    const auto found = std::ranges::find_if(reading, has_all);
    if (found == reading.end()) continue;
    const Choice choice = {&reading,
                           static_cast<size_t>(found - reading.begin())};
    if (!best || rank(choice) < rank(*best)) best = choice;
  }
  return best;
}

bool IsNote(const Candidate& candidate) {
  return candidate.text.starts_with("# ");
}

// The first record that is as wide as most, and how many are as wide as it is.
std::pair<Choice, int64_t> FirstOfUsualWidth(const Candidates& reading) {
  std::map<size_t, int64_t> counts;
  for (const Candidate& each : reading) {
    if (!IsNote(each)) ++counts[each.header.names.size()];
  }
  if (counts.empty()) return {{&reading, 0}, 0};
  const size_t usual =
      std::ranges::max_element(counts, {}, [](const auto& count) {
        return std::pair(count.second, count.first);
      })->first;
  const auto header = std::ranges::find_if(reading, [&](const Candidate& each) {
    return !IsNote(each) && each.header.names.size() >= usual;
  });
  return {{&reading, static_cast<size_t>(header - reading.begin())},
          std::count_if(header, reading.end(), [&](const Candidate& each) {
            return each.record.cells >= header->header.names.size() &&
                   each.header.names.size() <= header->header.names.size();
          })};
}

std::optional<Choice> FindByWidth(const std::vector<Candidates>& readings) {
  std::optional<Choice> best;
  int64_t most = -1;
  for (const Candidates& reading : readings) {
    if (reading.empty()) continue;
    const auto [choice, count] = FirstOfUsualWidth(reading);
    // Every file reads as one column, so that is the last resort.
    const bool last_resort = !choice.get().header.dialect.delimiter;
    if (FitsItsDelimiter(choice.get()) &&
        (last_resort ? !best : count > most)) {
      best = choice;
      most = count;
    }
  }
  return best;
}

// A title is set apart by an empty row, or is a note, or is one cell in a row
// that a spreadsheet padded to the table's width.
absl::Status CheckAboveIsTitle(const Choice& choice) {
  const Candidate& header = choice.get();
  if (choice.index == 0 || header.follows_blank) return absl::OkStatus();
  const Candidate& above = (*choice.reading)[choice.index - 1];
  if (IsNote(above) || (above.header.names.size() == 1 &&
                        above.record.cells >= header.record.cells)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "The header could be ", Excerpt(above.text), " or ", Excerpt(header.text),
      ". Name a column of the right one, as `id_column` or in `columns`"));
}

}  // namespace

absl::StatusOr<CsvHeader> FindCsvHeader(
    std::string_view sample, bool more_follows,
    const std::vector<std::string>& wanted) {
  std::vector<std::optional<char>> delimiters = {'\t', ',', ';', '|',
                                                 std::nullopt};
  size_t start = 0;
  // Excel takes the delimiter from a first line such as "sep=;".
  if (absl::StartsWithIgnoreCase(sample, "sep=") && FindLineEnd(sample) == 5) {
    delimiters = {sample[4], std::nullopt};
    start = 5;
  }
  std::vector<Candidates> readings;
  for (const std::optional<char> delimiter : delimiters) {
    TINE_ASSIGN_OR_RETURN(readings.emplace_back(),
                          ScanSample(sample, start, more_follows, delimiter));
  }
  std::optional<Choice> choice;
  if (!wanted.empty()) choice = FindByNames(readings, wanted);
  if (!choice) choice = FindByWidth(readings);
  if (!choice) {
    return absl::InvalidArgumentError(absl::StrCat(
        "No line in the first MiB can be a header that names the columns. The "
        "file starts ",
        Excerpt(sample)));
  }
  if (wanted.empty()) TINE_RETURN_IF_ERROR(CheckAboveIsTitle(*choice));
  return choice->get().header;
}

}  // namespace tine::internal::table
