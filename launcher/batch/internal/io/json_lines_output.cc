#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/inputs.h"
#include "tine/launcher/batch/internal/io/json_text.h"
#include "tine/launcher/batch/internal/io/log.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"

namespace tine::internal::batch {
namespace {

namespace fs = std::filesystem;

class JsonLinesOutput final : public Output {
 public:
  explicit JsonLinesOutput(fs::path path) : path_(std::move(path)) {}

  fs::path record_folder() const override { return RecordFolderBeside(path_); }
  std::string WhatToDelete() const override {
    return absl::StrCat(Shown(path_), " and ", Shown(record_folder()));
  }

  absl::Status CheckUnused() const override {
    std::error_code missing;
    if (fs::is_empty(path_, missing) || missing) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat(Shown(path_),
                     " exists, and there is no record of what wrote it. "
                     "Move it away, or choose another output"));
  }

  bool is_merged() const override { return true; }

  absl::Status Merge(const std::vector<LogLocation>& results,
                     Log& log) const override {
    TINE_ASSIGN_OR_RETURN(AtomicFile file,
                          AtomicFile::Create(path_, {.sync = true}));
    for (const LogLocation& location : results) {
      TINE_RETURN_IF_ERROR(CheckStopSignal());
      if (location.size == 0) continue;
      TINE_ASSIGN_OR_RETURN(const LogEntry entry, log.Read(location));
      TINE_RETURN_IF_ERROR(file.Write(
          absl::StrCat(R"({"input":)", QuoteJson(entry.name), R"(,"result":)",
                       EscapeUnprintable(entry.result), "}\n")));
    }
    return std::move(file).Commit();
  }

 private:
  fs::path path_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Output>> MakeJsonLinesOutput(
    const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    return absl::InvalidArgumentError(
        absl::StrCat("The output ", Shown(path),
                     " is a folder, a pipe or a device. Name a plain file, "
                     "such as results.jsonl"));
  }
  return std::make_unique<JsonLinesOutput>(path);
}

}  // namespace tine::internal::batch
