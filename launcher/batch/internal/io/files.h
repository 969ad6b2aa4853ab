// What the batch runner needs of the file system. Every call blocks on it.
// Those that loop give kCancelled as soon as a stop signal has come.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_FILES_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_FILES_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal::batch {

// `path` with its control characters escaped, for a message.
std::string Shown(const std::filesystem::path& path);

// ErrnoError for `errno` and "<verb> <path>".
absl::Status FileError(std::string_view verb,
                       const std::filesystem::path& path);

// Opens with the flags of open(2). No child inherits the descriptor.
absl::StatusOr<DescriptorPtr> OpenFile(const std::filesystem::path& path,
                                       int flags);

// Gives a plain file's bytes to `take`, a piece at a time.
absl::Status ReadPieces(const std::filesystem::path& path,
                        absl::FunctionRef<void(std::string_view)> take);

// Creates a folder and its parents, unless they exist.
absl::Status MakeFolders(const std::filesystem::path& path);

// Gives `take` each entry of a folder, in no order.
absl::Status ReadFolder(
    const std::filesystem::path& path,
    absl::FunctionRef<void(const std::filesystem::directory_entry&)> take);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_FILES_H_
