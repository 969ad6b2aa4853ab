// Reads the files of /proc and /sys, whose size is not known in advance.

#ifndef TINE_CORE_OS_INTERNAL_PROC_FILE_H_
#define TINE_CORE_OS_INTERNAL_PROC_FILE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tine::internal {

// The whole text of the file, or why it cannot be opened.
absl::StatusOr<std::string> TryReadProcFile(const std::string& path);
// The same, but "" if it cannot be opened.
std::string ReadProcFile(const std::string& path);

// The number, written in `base`, on the line of /proc/self/status that has this
// name, such as "Umask". Absent if there is no such line.
std::optional<int64_t> OwnStatusNumber(std::string_view name, int base);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_PROC_FILE_H_
