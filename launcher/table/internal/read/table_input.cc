#include "tine/launcher/table/internal/read/table_input.h"

#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "arrow/record_batch.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/inputs.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"

namespace tine::internal::table {
namespace {

namespace fs = std::filesystem;
using batch::Shown;

struct Format {
  std::string_view extension;
  OpenedReader (*open)(InputFile, const WantedColumns&);
  bool is_text = false;
  // Folders of data often hold other things under such a name.
  bool only_if_named = false;
};

constexpr Format kFormats[] = {
    {".parquet", &OpenParquet},
    {".csv", &OpenCsv, true},
    {".tsv", &OpenCsv, true},
    {".jsonl", &OpenJsonLines, true},
    {".ndjson", &OpenJsonLines, true},
    {".json", &OpenJsonLines, true, true},
    {".arrow", &OpenArrow},
    {".arrows", &OpenArrow},
    {".feather", &OpenArrow},
    {".ipc", &OpenArrow},
    {".npy", &OpenNpy},
};

const Format* FormatOf(const fs::path& path) {
  for (const Format& format : kFormats) {
    if (absl::EndsWithIgnoreCase(path.native(), format.extension)) {
      return &format;
    }
  }
  return nullptr;
}

OpenedReader OpenUnnamed(const fs::path& path, const WantedColumns& wanted) {
  const Format* format = FormatOf(path);
  if (format == nullptr) {
    return absl::InvalidArgumentError(
        "This is not named as a table is. Give a .parquet, .csv, .tsv, .jsonl, "
        ".arrow or .npy file, not compressed, or a folder of them");
  }
  // Spark and others leave an empty file for a partition with no rows.
  std::error_code error;
  if (format->is_text && fs::file_size(path, error) == 0) return nullptr;
  TINE_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  return format->open(std::move(file), wanted);
}

OpenedReader Open(const fs::path& path, const WantedColumns& wanted) {
  TINE_RETURN_IF_ERROR(batch::CheckStopSignal());
  OpenedReader reader = OpenUnnamed(path, wanted);
  if (reader.ok()) return reader;
  return WithContext(reader.status(), Shown(path));
}

}  // namespace

absl::StatusOr<TableInput> ListTableInput(const BatchOptions& options,
                                          const fs::path& output) {
  if (!options.input_tensors.empty()) {
    return absl::InvalidArgumentError(
        "A table job reads files. Give `inputs`, not `input_tensors`");
  }
  std::error_code error;
  const fs::path path = fs::canonical(options.inputs, error);
  if (error) {
    return ErrnoError(error.value(),
                      "find the inputs " + Shown(options.inputs));
  }
  if (path == output) {
    return absl::InvalidArgumentError(
        "The output is the input. Choose another output");
  }
  TableInput input{.files = {}, .wanted = {options.columns, options.id_column}};
  if (!fs::is_directory(path, error)) {
    // The name as given: a link's target may have any.
    input.files.push_back({fs::absolute(options.inputs, error), ""});
    return input;
  }
  BatchOptions listing{.inputs = path, .extensions = {}};
  for (const Format& format : kFormats) {
    if (!format.only_if_named) {
      listing.extensions.emplace_back(format.extension);
    }
  }
  TINE_ASSIGN_OR_RETURN(const batch::Inputs found,
                        batch::ListInputs(listing, output));
  // The rows of an unreadable subfolder could not keep their places.
  if (!found.refused.empty()) return found.refused.begin()->second;
  input.skipped = found.skipped;
  for (const std::string& name : found.names) {
    input.files.push_back({found.folder / name, name});
  }
  return input;
}

absl::Status CheckColumns(const TableInput& input) {
  for (const TableInput::File& file : input.files) {
    TINE_RETURN_IF_ERROR(Open(file.path, input.wanted).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Chunk>> ChunkReader::Next() {
  while (file_ < input_.files.size()) {
    const TableInput::File& file = input_.files[file_];
    if (reader_ == nullptr) {
      TINE_ASSIGN_OR_RETURN(reader_, Open(file.path, input_.wanted));
      next_row_ = 0;
    }
    absl::StatusOr<std::optional<Rows>> next = std::nullopt;
    if (reader_ != nullptr) next = reader_->Next();
    if (!next.ok()) return WithContext(next.status(), Shown(file.path));
    std::optional<Rows>& rows = *next;
    if (!rows) {
      reader_ = nullptr;
      ++file_;
    } else if (const int64_t count = rows->columns->num_rows(); count > 0) {
      next_row_ += count;
      return std::make_shared<Chunk>(
          Chunk{&file, next_row_ - count, *std::move(rows)});
    }
  }
  return nullptr;
}

}  // namespace tine::internal::table
