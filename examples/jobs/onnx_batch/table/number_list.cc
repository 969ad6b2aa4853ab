#include "tine/examples/jobs/onnx_batch/table/number_list.h"

#include <algorithm>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace onnx_batch {
namespace {

constexpr int64_t kNotYetKnown = -1;

absl::Status NotAList() {
  return absl::InvalidArgumentError(
      "it is text, but neither a number nor a list such as [1, 2]");
}

absl::Status Ragged() {
  return absl::InvalidArgumentError("its lists are of unequal length or depth");
}

bool EndsNumber(char c) {
  return c == ',' || c == '[' || c == ']' || absl::ascii_isspace(c);
}

// Reads the item at the start of `text`, which `depth` lists enclose.
absl::Status ReadItem(std::string_view& text, size_t depth, NumberList& list) {
  if (!text.starts_with('[')) {
    const size_t size = std::ranges::find_if(text, EndsNumber) - text.begin();
    if (size == 0) return NotAList();
    if (depth != list.shape.size()) return Ragged();
    list.numbers.push_back(text.substr(0, size));
    text = absl::StripLeadingAsciiWhitespace(text.substr(size));
    return absl::OkStatus();
  }
  if (depth == kMaxListDepth) {
    return absl::InvalidArgumentError(
        absl::StrCat("its lists are nested more than ", depth, " deep"));
  }
  if (depth == list.shape.size()) {
    if (!list.numbers.empty()) return Ragged();
    list.shape.push_back(kNotYetKnown);
  }
  text = absl::StripLeadingAsciiWhitespace(text.substr(1));
  int64_t count = 0;
  for (; !text.starts_with(']'); ++count) {
    if (count > 0 && text.starts_with(',')) {
      text = absl::StripLeadingAsciiWhitespace(text.substr(1));
    }
    const absl::Status status = ReadItem(text, depth + 1, list);
    if (!status.ok()) return status;
  }
  text = absl::StripLeadingAsciiWhitespace(text.substr(1));
  if (list.shape[depth] == kNotYetKnown) list.shape[depth] = count;
  return list.shape[depth] == count ? absl::OkStatus() : Ragged();
}

}  // namespace

absl::StatusOr<NumberList> SplitNumberList(std::string_view text) {
  NumberList list;
  text = absl::StripLeadingAsciiWhitespace(text);
  const absl::Status status = ReadItem(text, 0, list);
  if (!status.ok()) return status;
  if (!text.empty()) return NotAList();
  return list;
}

}  // namespace onnx_batch
