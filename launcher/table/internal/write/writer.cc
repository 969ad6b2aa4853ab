#include "tine/launcher/table/internal/write/writer.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal::table {

absl::StatusOr<OutputFormat> OutputFormatOf(const std::filesystem::path& path) {
  const std::string extension =
      absl::AsciiStrToLower(path.extension().native());
  if (extension == ".parquet") return OutputFormat::kParquet;
  if (extension == ".jsonl" || extension == ".ndjson") {
    return OutputFormat::kJsonLines;
  }
  if (extension == ".npy") return OutputFormat::kNpy;
  return absl::InvalidArgumentError(
      absl::StrCat("The output ", Printable(path.native()),
                   " has no known format. Name a .parquet, .jsonl or .npy "
                   "file"));
}

}  // namespace tine::internal::table
