#include "tine/launcher/table/internal/read/csv_header.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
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
      found.push_back(
          {{{delimiter, padded}, std::move(names), end, record.cells},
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
  std::span<const Candidate> below() const {
    return std::span(*reading).subspan(index + 1);
  }

  const Candidates* reading = nullptr;
  size_t index = 0;
};

// A record with one cell says nothing for the delimiter that it was read with.
bool FitsItsDelimiter(const Candidate& candidate) {
  return candidate.record.cells > 1 || !candidate.header.dialect.delimiter;
}

// Whether `row` could be a row of the table that `header` begins.
bool FitsUnder(const Candidate& header, const Candidate& row) {
  return row.record.cells >= header.header.names.size() &&
         row.header.names.size() <= header.record.cells;
}

bool MostRowsFit(const Choice& choice) {
  const auto fits = [&](const Candidate& row) {
    return FitsUnder(choice.get(), row);
  };
  return 2 * std::ranges::count_if(choice.below(), fits) >
         std::ssize(choice.below());
}

// Whether an empty row follows the record, in a file that does not have one
// after every row.
bool IsSetApart(const Choice& choice) {
  const auto below = choice.below();
  return !below.empty() && below[0].follows_blank &&
         !std::ranges::all_of(below, &Candidate::follows_blank);
}

absl::Status TwoHeaders(const Candidate& upper, const Candidate& lower,
                        std::string_view remedy) {
  return absl::InvalidArgumentError(
      absl::StrCat("The header could be ", Excerpt(upper.text), " or ",
                   Excerpt(lower.text), ". ", remedy));
}

// The records that have all the `wanted` names, from the top, and the widest
// reading of each first.
std::vector<Choice> RecordsWithNames(const std::vector<Candidates>& readings,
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
  std::vector<Choice> found;
  for (const Candidates& reading : readings) {
    for (size_t i = 0; i < reading.size(); ++i) {
      if (has_all(reading[i])) found.push_back({&reading, i});
    }
  }
  std::ranges::stable_sort(found, {}, [](const Choice& choice) {
    const CsvHeader& header = choice.get().header;
    return std::pair(header.end, -std::ssize(header.names));
  });
  return found;
}

// A title may hold the wanted names too, and so may a row.
absl::StatusOr<Choice> ChooseAmong(const std::vector<Choice>& matches) {
  const Choice& first = matches[0];
  const bool is_lone = first.get().header.names.size() == 1;
  const bool heads_rows = MostRowsFit(first);
  if (!is_lone && heads_rows && !IsSetApart(first)) return first;
  const auto rival = std::ranges::find_if(matches, [&](const Choice& choice) {
    const CsvHeader& header = choice.get().header;
    return header.end > first.get().header.end && header.names.size() > 1 &&
           header.names != first.get().header.names &&
           (MostRowsFit(choice) ||
            (is_lone && choice.below().empty() && choice.index == 1));
  });
  if (rival == matches.end()) return first;
  // Lines between the two that are as wide as the lower could all be rows.
  const bool could_be_row =
      !rival->get().follows_blank &&
      std::ranges::any_of(*rival->reading, [&](const Candidate& each) {
        return each.header.end > first.get().header.end &&
               each.header.end < rival->get().header.end &&
               each.header.names.size() == rival->get().header.names.size();
      });
  if (is_lone ? !could_be_row : !heads_rows) return *rival;
  return TwoHeaders(first.get(), rival->get(),
                    "Name another column of the right one as `id_column`, or "
                    "remove the titles and empty rows around it");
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

constexpr std::string_view kNameAColumn =
    "Name a column of the right one, as `id_column` or in `columns`";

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
  return TwoHeaders(above, header, kNameAColumn);
}

bool IsNumber(std::string_view cell) {
  double ignored = 0;
  return std::ranges::any_of(cell, absl::ascii_isdigit) &&
         absl::SimpleAtod(absl::StrReplaceAll(cell, {{",", "."}}), &ignored);
}

bool HasNumber(const Candidate& candidate) {
  return std::ranges::any_of(candidate.header.names, IsNumber);
}

// Whether the record has a word in a column that has only numbers below it.
bool NamesNumbers(const Choice& choice) {
  const std::vector<std::string>& names = choice.get().header.names;
  for (size_t i = 0; i < names.size() && !choice.below().empty(); ++i) {
    const auto has_number = [&](const Candidate& row) {
      return i < row.header.names.size() && IsNumber(row.header.names[i]);
    };
    const auto says = [&](std::string_view missing) {
      return IsSimilarName(names[i], missing);
    };
    constexpr std::string_view kMissing[] = {"",    "-",   "?",    "NA",
                                             "N/A", "NaN", "None", "NULL"};
    if (std::ranges::all_of(choice.below(), has_number) &&
        std::ranges::none_of(kMissing, says)) {
      return true;
    }
  }
  return false;
}

// A record that only its width speaks for may be the first row of a file with
// no header, or a title that is as wide as the table.
absl::Status CheckIsHeader(const Choice& choice) {
  TINE_RETURN_IF_ERROR(CheckAboveIsTitle(choice));
  if (HasNumber(choice.get())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The line ", Excerpt(choice.get().text),
        " holds a number, so it may not be a header. Add a line that names the "
        "columns, or name one of the header's as `id_column` or in `columns`"));
  }
  for (Choice lower = choice; ++lower.index < lower.reading->size();) {
    const Candidate& rival = lower.get();
    if (HasNumber(rival)) break;
    if (rival.header.names == choice.get().header.names) continue;
    const bool is_next = lower.index == choice.index + 1;
    if ((is_next && IsSetApart(choice)) ||
        ((is_next || rival.follows_blank) && NamesNumbers(lower))) {
      return TwoHeaders(choice.get(), rival, kNameAColumn);
    }
  }
  return absl::OkStatus();
}

// Some programs end each row with a delimiter, or only the header. Where most
// rows do not, a further cell shows a delimiter that should have been quoted,
// even if that cell is empty.
size_t CellsOfRows(const Choice& choice) {
  const Candidate& header = choice.get();
  std::map<size_t, int64_t> counts;
  int64_t ending_empty = 0;  // Rows as wide as the header, with no last value.
  for (const Candidate& row : choice.below()) {
    if (!FitsUnder(header, row)) continue;
    ++counts[row.record.cells];
    if (row.record.cells == header.record.cells &&
        row.header.names.size() < row.record.cells) {
      ++ending_empty;
    }
  }
  for (const auto& [cells, count] : counts) {
    if (2 * count > std::ssize(choice.below()) &&
        (cells < header.record.cells || count >= 10 * ending_empty)) {
      return cells;
    }
  }
  return header.record.cells;
}

bool HasStrayQuotes(std::string_view sample, CsvDialect dialect) {
  std::string unused;
  for (size_t at = 0; at < sample.size(); unused.clear()) {
    const std::optional<CsvRecord> record = ScanCsvRecord(
        sample.substr(at), /*more_follows=*/true, dialect, kEveryCell, unused);
    if (!record) return false;
    if (record->has_stray_quote) return true;
    at += record->length + 1;
  }
  return false;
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
  if (!wanted.empty()) {
    const std::vector<Choice> matches = RecordsWithNames(readings, wanted);
    if (!matches.empty()) {
      TINE_ASSIGN_OR_RETURN(choice, ChooseAmong(matches));
    }
  }
  if (!choice) choice = FindByWidth(readings);
  if (!choice) {
    return absl::InvalidArgumentError(absl::StrCat(
        "No line in the first MiB can be a header that names the columns. The "
        "file starts ",
        Excerpt(sample)));
  }
  if (wanted.empty()) TINE_RETURN_IF_ERROR(CheckIsHeader(*choice));
  CsvHeader header = choice->get().header;
  header.dialect.row_cells = CellsOfRows(*choice);
  header.dialect.has_stray_quotes = HasStrayQuotes(sample, header.dialect);
  return header;
}

}  // namespace tine::internal::table
