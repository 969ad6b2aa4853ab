#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/inputs.h"
#include "tine/launcher/batch/internal/io/log.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"
#include "tine/launcher/internal/json/quote.h"

namespace tine::internal::batch {
namespace {

namespace fs = std::filesystem;

std::string TagStart(const fs::path& output) {
  return absl::StrCat(
      "merge-",
      absl::Hex(ShortDigest(output.filename().native()), absl::kZeroPad16),
      "-");
}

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

  void RemovePartialFiles(
      absl::FunctionRef<bool(std::optional<uint64_t>)> is_ours) const override {
    const std::string start = absl::StrCat(kPartialFilePrefix, TagStart(path_));
    ReadFolder(path_.parent_path(), [&](const fs::directory_entry& file) {
      const std::string name = file.path().filename();
      std::string_view rest = name;
      uint32_t key = 0;
      if (absl::ConsumePrefix(&rest, start) &&
          absl::SimpleHexAtoi(rest.substr(0, rest.find('-')), &key) &&
          is_ours(key)) {
        std::error_code ignored;
        fs::remove(file, ignored);
      }
    }).IgnoreError();
  }

  bool is_merged() const override { return true; }

  absl::Status Merge(const std::vector<LogLocation>& results, Log& log,
                     uint32_t key) const override {
    TINE_ASSIGN_OR_RETURN(
        AtomicFile file,
        AtomicFile::Create(
            path_,
            {.sync = true, .partial_tag = PartialTagOfMerge(path_, key)}));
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

std::string PartialTagOfMerge(const fs::path& output, uint32_t key) {
  return absl::StrCat(TagStart(output), absl::Hex(key), "-");
}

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
