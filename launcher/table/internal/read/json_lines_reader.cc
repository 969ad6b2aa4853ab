#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "arrow/array/builder_binary.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/table/internal/read/json_line.h"
#include "tine/launcher/table/internal/read/reader.h"
#include "tine/launcher/table/internal/read/text_buffer.h"
#include "tine/serialization/adapters/internal/arrow_status.h"
#include "tine/serialization/formats/internal/diagnosis.h"

namespace tine::internal::table {
namespace {

// Further keys are not columns, so that a file that uses data as keys cannot
// fill the memory.
constexpr size_t kMaxKeys = 10'000;

struct Line {
  std::vector<JsonMember> members;
  absl::Status status;
  size_t size = 0;
  int64_t number = 0;
};

// Reads the next line that is not blank, and returns whether there was one.
absl::StatusOr<bool> ReadLine(TextBuffer& buffer, Line& line) {
  while (!buffer.text().empty() || !buffer.reaches_end()) {
    line.size = FindLineEnd(buffer.text());
    const bool open = line.size == buffer.text().size();
    if (open && buffer.can_grow()) {
      TINE_RETURN_IF_ERROR(buffer.ReadMore());
      continue;
    }
    const std::string_view text = buffer.text().substr(0, line.size);
    const bool too_large = open && !buffer.reaches_end();
    const bool blank = !too_large && absl::StripAsciiWhitespace(text).empty();
    line.number = buffer.line();
    if (!blank) line.status = ParseJsonLine(text, line.members);
    if (too_large) line.status = RowTooLarge();
    buffer.Consume(line.size);
    TINE_RETURN_IF_ERROR(buffer.SkipLine());
    if (!blank) return true;
  }
  return false;
}

absl::Status AtLine(const Line& line) {
  return WithContext(line.status, absl::StrCat("Line ", line.number));
}

// The keys in the first kSampleBytes of lines, in order of appearance, or in as
// many more as it takes to find the wanted ones.
absl::StatusOr<std::vector<std::string>> FindKeys(TextBuffer buffer,
                                                  const WantedColumns& wanted) {
  std::vector<std::string> keys;
  std::set<std::string> seen;
  absl::Status first_error;
  Line line;
  for (size_t sampled = 0;; sampled += line.size) {
    if (sampled >= kSampleBytes) {
      if (SelectColumns(keys, wanted).ok()) break;
      sampled = 0;
    }
    TINE_ASSIGN_OR_RETURN(const bool more, ReadLine(buffer, line));
    if (!more) break;
    if (!line.status.ok()) {
      if (first_error.ok()) first_error = AtLine(line);
      continue;
    }
    for (const JsonMember& member : line.members) {
      if (keys.size() < kMaxKeys && seen.insert(member.key).second) {
        keys.push_back(member.key);
      }
    }
  }
  if (keys.empty() && !first_error.ok()) return first_error;
  return keys;
}

class JsonLinesReader final : public TableReader {
 public:
  JsonLinesReader(TextBuffer buffer, const std::vector<std::string>& keys,
                  Selection selection)
      : buffer_(std::move(buffer)), selection_(std::move(selection)) {
    for (const int position : selection_.Positions()) {
      by_key_[keys[position]] = &columns_[position];
    }
  }

  absl::StatusOr<std::optional<Rows>> Next() override {
    std::map<int64_t, absl::Status> errors;
    int64_t count = 0;
    Line line;
    for (size_t bytes = 0; count < kChunkRows && bytes < kChunkBytes; ++count) {
      TINE_ASSIGN_OR_RETURN(const bool more, ReadLine(buffer_, line));
      if (!more) break;
      TINE_RETURN_IF_ERROR(AppendRow(line));
      if (!line.status.ok()) errors[count] = AtLine(line);
      // An absent value takes room too.
      bytes += line.size + sizeof(int32_t) * columns_.size();
    }
    if (count == 0) return std::nullopt;
    TINE_ASSIGN_OR_RETURN(Rows rows,
                          AssembleRows(selection_, [&](int position) {
                            return FromArrow(columns_[position].texts.Finish());
                          }));
    // Ids that were written as numbers stay numbers.
    if (selection_.id && columns_[*selection_.id].only_integers) {
      TINE_ASSIGN_OR_RETURN(rows.ids, CastTo(rows.ids, arrow::int64()));
    }
    rows.errors = std::move(errors);
    return rows;
  }

 private:
  struct Column {
    arrow::StringBuilder texts;
    bool only_integers = true;
    const JsonMember* in_this_row = nullptr;
  };

  // Also fails the line if it has a selected key twice.
  absl::Status AppendRow(Line& line) {
    for (const JsonMember& member : line.members) {
      const auto found = by_key_.find(member.key);
      if (found == by_key_.end()) continue;
      if (std::exchange(found->second->in_this_row, &member) != nullptr) {
        line.status.Update(absl::InvalidArgumentError(absl::StrCat(
            "The key ", Excerpt(member.key), " appears twice. Remove one")));
      }
    }
    for (auto& [position, column] : columns_) {
      const JsonMember* member = std::exchange(column.in_this_row, nullptr);
      if (member == nullptr || member->kind == JsonMember::Kind::kNull) {
        TINE_RETURN_IF_ERROR(FromArrow(column.texts.AppendNull()));
      } else {
        column.only_integers &= member->kind == JsonMember::Kind::kInteger;
        TINE_RETURN_IF_ERROR(FromArrow(column.texts.Append(member->text)));
      }
    }
    return absl::OkStatus();
  }

  TextBuffer buffer_;
  Selection selection_;
  std::map<int, Column> columns_;  // By position.
  std::map<std::string, Column*> by_key_;
};

}  // namespace

OpenedReader OpenJsonLines(InputFile file, const WantedColumns& wanted) {
  TINE_ASSIGN_OR_RETURN(TextBuffer buffer, TextBuffer::Open(std::move(file)));
  const std::string_view start = absl::StripAsciiWhitespace(buffer.text());
  if (start.empty() && buffer.reaches_end()) return nullptr;
  if (start.starts_with('[') &&
      absl::StripLeadingAsciiWhitespace(start.substr(1)).starts_with('{')) {
    return absl::InvalidArgumentError(
        "This is one JSON array. Write one object on each line, as "
        "`jq -c '.[]'` does");
  }
  TINE_ASSIGN_OR_RETURN(const std::vector<std::string> keys,
                        FindKeys(buffer, wanted));
  TINE_ASSIGN_OR_RETURN(Selection selection, SelectColumns(keys, wanted));
  return std::make_unique<JsonLinesReader>(std::move(buffer), keys,
                                           std::move(selection));
}

}  // namespace tine::internal::table
