#include "tine/launcher/table/internal/read/columns.h"

#include <algorithm>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/formats/internal/diagnosis.h"

namespace tine::internal::table {
namespace {

absl::StatusOr<int> FindColumn(const std::vector<std::string>& names,
                               std::string_view wanted) {
  std::vector<int> exact;
  std::vector<int> similar;
  for (int i = 0; i < std::ssize(names); ++i) {
    if (names[i] == wanted) exact.push_back(i);
    if (IsSimilarName(names[i], wanted)) similar.push_back(i);
  }
  const std::vector<int>& found = exact.empty() ? similar : exact;
  if (found.size() == 1) return found[0];
  return absl::InvalidArgumentError(absl::StrCat(
      found.empty() ? "There is no column " : "Several columns are named ",
      Excerpt(wanted), ". The columns are ", ListNames(names)));
}

}  // namespace

std::vector<std::string> WantedColumns::AllNames() const {
  std::vector<std::string> names = columns;
  if (!id.empty()) names.push_back(id);
  return names;
}

std::vector<int> Selection::Positions() const {
  std::vector<int> positions = columns;
  if (id) positions.push_back(*id);
  std::ranges::sort(positions);
  positions.erase(std::ranges::unique(positions).begin(), positions.end());
  return positions;
}

bool IsSimilarName(std::string_view a, std::string_view b) {
  return absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(a),
                                absl::StripAsciiWhitespace(b));
}

absl::StatusOr<Selection> SelectColumns(const std::vector<std::string>& names,
                                        const WantedColumns& wanted) {
  Selection selection{.names = wanted.columns};
  for (const std::string& name : wanted.columns) {
    TINE_ASSIGN_OR_RETURN(const int position, FindColumn(names, name));
    selection.columns.push_back(position);
  }
  if (!wanted.id.empty()) {
    TINE_ASSIGN_OR_RETURN(selection.id, FindColumn(names, wanted.id));
  }
  if (wanted.columns.empty()) {
    if (names.empty()) return absl::InvalidArgumentError("It has no columns");
    for (int i = 0; i < std::ssize(names); ++i) {
      selection.columns.push_back(i);
      selection.names.push_back(i == selection.id ? wanted.id : names[i]);
    }
  }
  return selection;
}

std::string ListNames(const std::vector<std::string>& names) {
  constexpr size_t kMostListed = 50;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostListed); ++i) {
    absl::StrAppend(&text, i == 0 ? "" : ", ", Excerpt(names[i]));
  }
  if (names.size() > kMostListed) {
    absl::StrAppend(&text, " and ", names.size() - kMostListed, " more");
  }
  return names.empty() ? "none" : text;
}

}  // namespace tine::internal::table
