// Finds the columns that a job asks for among those that a file has.

#ifndef TINE_LAUNCHER_TABLE_INTERNAL_READ_COLUMNS_H_
#define TINE_LAUNCHER_TABLE_INTERNAL_READ_COLUMNS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace tine::internal::table {

// As in BatchOptions.
struct WantedColumns {
  // `columns`, and then `id` if there is one.
  std::vector<std::string> AllNames() const;

  std::vector<std::string> columns = {};  // Empty for all.
  std::string id = {};                    // Empty for none.
};

// The wanted columns, as positions among a file's.
struct Selection {
  // Each position that is needed, once, in rising order.
  std::vector<int> Positions() const;

  std::vector<int> columns = {};
  std::vector<std::string> names = {};  // Of `columns`, as the job spells them.
  std::optional<int> id = std::nullopt;
};

// Whether the names differ at most in case and in the spaces around them.
bool IsSimilarName(std::string_view a, std::string_view b);

// A wanted name means the column of exactly that name, or else the one with a
// similar name. kInvalidArgument, listing `names`, if none or several fit.
absl::StatusOr<Selection> SelectColumns(const std::vector<std::string>& names,
                                        const WantedColumns& wanted);

// The names in quotes, for a message.
std::string ListNames(const std::vector<std::string>& names);

}  // namespace tine::internal::table

#endif  // TINE_LAUNCHER_TABLE_INTERNAL_READ_COLUMNS_H_
