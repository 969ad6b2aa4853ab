#include "tine/launcher/table/internal/read/json_line.h"

#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"
#include "tine/serialization/formats/internal/json.h"

namespace tine::internal::table {
namespace {

using Json = nlohmann::json;
using Kind = JsonMember::Kind;

// Receives the events of nlohmann's SAX parser, which fixes the methods' names.
// Depth 1 is inside the line's object.
class MemberCollector final : public Json::json_sax_t {
 public:
  MemberCollector(std::string_view line, std::vector<JsonMember>& members)
      : line_(line), members_(members) {}

  const absl::Status& status() const { return status_; }

  bool null() override { return Scalar(Kind::kNull, "null"); }
  bool boolean(bool value) override {
    return Scalar(Kind::kOther, value ? "true" : "false");
  }
  bool number_integer(int64_t value) override {
    // Only a number with a minus sign comes here.
    if (value == 0) return Scalar(Kind::kOther, "-0");
    return Scalar(Kind::kInteger, absl::AlphaNum(value).Piece());
  }
  bool number_unsigned(uint64_t value) override {
    const bool fits = value <= std::numeric_limits<int64_t>::max();
    return Scalar(fits ? Kind::kInteger : Kind::kOther,
                  absl::AlphaNum(value).Piece());
  }
  bool number_float(double /*value*/, const std::string& text) override {
    return Scalar(Kind::kOther, text);
  }
  bool string(std::string& text) override {
    if (depth_ <= 1) return Scalar(Kind::kString, text);
    return Scalar(Kind::kOther, Json(std::move(text)).dump());
  }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool key(std::string& name) override {
    if (depth_ == 1) {
      current_ = {.key = name};
    } else {
      Append(Json(std::move(name)).dump());
      current_.text += ':';
      needs_comma_ = false;
    }
    return true;
  }
  bool start_object(size_t /*size*/) override { return Open("{"); }
  bool end_object() override { return Close('}'); }
  bool start_array(size_t /*size*/) override {
    return depth_ == 0 ? NotAnObject() : Open("[");
  }
  bool end_array() override { return Close(']'); }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& error) override {
    // A number that the line's end cuts short has already passed for whole.
    if (position > line_.size() && !members_.empty() &&
        members_.back().kind != Kind::kString &&
        line_.ends_with(members_.back().text)) {
      members_.pop_back();
    }
    return Fail(absl::StrCat("The line is not JSON at byte ", position,
                             absl::StrContains(error.what(), "UTF-8")
                                 ? ". Save the file as UTF-8"
                                 : ". Each line must be one whole object, with "
                                   "no Infinity or comment"));
  }

 private:
  bool Fail(std::string_view message) {
    status_ = absl::InvalidArgumentError(message);
    return false;
  }
  bool NotAnObject() {
    return Fail("The line is not a JSON object, such as {\"text\": \"...\"}");
  }

  void Append(std::string_view text) {
    if (depth_ > 1 && needs_comma_) current_.text += ',';
    current_.text.append(text);
  }

  bool EndValue(Kind kind) {
    needs_comma_ = true;
    if (depth_ == 1) {
      current_.kind = kind;
      members_.push_back(std::exchange(current_, {}));
    }
    return true;
  }

  bool Scalar(Kind kind, std::string_view text) {
    if (depth_ == 0) return NotAnObject();
    Append(text);
    return EndValue(kind);
  }

  bool Open(std::string_view bracket) {
    if (depth_ == kMaxJsonDepth) {
      return Fail(absl::StrCat("The line is nested past the limit of ",
                               kMaxJsonDepth, " levels. Flatten it"));
    }
    Append(bracket);
    ++depth_;
    needs_comma_ = false;
    return true;
  }

  bool Close(char bracket) {
    --depth_;
    current_.text += bracket;
    return EndValue(Kind::kOther);
  }

  std::string_view line_;
  std::vector<JsonMember>& members_;
  JsonMember current_;
  size_t depth_ = 0;
  bool needs_comma_ = false;
  absl::Status status_;
};

absl::Status Collect(std::string_view line, std::vector<JsonMember>& members) {
  members.clear();
  MemberCollector collector(line, members);
  Json::sax_parse(line, &collector);
  return collector.status();
}

// `line` with null in place of each NaN that is not inside a string.
std::string WithNullForNan(std::string_view line) {
  std::string result;
  bool in_string = false;
  while (!line.empty()) {
    if (!in_string && absl::ConsumePrefix(&line, "NaN")) {
      result += "null";
      continue;
    }
    if (line[0] == '"') in_string = !in_string;
    const std::string_view next = line.substr(0, line[0] == '\\' ? 2 : 1);
    result += next;
    line.remove_prefix(next.size());
  }
  return result;
}

}  // namespace

absl::Status ParseJsonLine(std::string_view line,
                           std::vector<JsonMember>& members) {
  absl::Status status = Collect(line, members);
  if (!status.ok() && absl::StrContains(line, "NaN")) {
    status = Collect(WithNullForNan(line), members);
  }
  // The parser takes a zero byte for the end of its input.
  if (absl::StrContains(line, '\0')) {
    return absl::InvalidArgumentError(
        "The line holds a zero byte. Remove it, or save the file as UTF-8");
  }
  return status;
}

}  // namespace tine::internal::table
