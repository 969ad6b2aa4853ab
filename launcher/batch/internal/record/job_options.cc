#include "tine/launcher/batch/internal/record/job_options.h"

#include <string>
#include <string_view>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/files.h"

namespace tine::internal::batch {

namespace fs = std::filesystem;

namespace {

// A pattern or a URL would otherwise pass for a file's name: as the inputs it
// would be missing for no clear reason, and as the output it would be created.
absl::Status CheckIsPlainPath(std::string_view option, const fs::path& path,
                              std::string_view pattern_characters,
                              absl::StatusCode code) {
  std::error_code ignored;
  std::string missing_part;
  for (fs::path part = path;
       part.has_relative_path() && !fs::exists(part, ignored);
       part = part.parent_path()) {
    missing_part += part.filename();
  }
  if (missing_part.empty()) return absl::OkStatus();
  if (absl::StrContains(path.native(), "://")) {
    return {code, absl::StrCat(option, " is ", Shown(path),
                               ", but a URL cannot be used. Name a local or "
                               "mounted folder or file")};
  }
  if (missing_part.find_first_of(pattern_characters) != std::string::npos) {
    return {code, absl::StrCat(option, " is ", Shown(path),
                               ", but a glob pattern is not expanded. Name one "
                               "folder or file")};
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckOptions(const BatchOptions& options) {
  const auto refuse = [](const auto&... text) {
    return absl::InvalidArgumentError(absl::StrCat(text...));
  };
  if (options.inputs.empty() && options.input_tensors.empty()) {
    return refuse("No inputs are named. Give `inputs`, a folder or a file");
  }
  if (!options.inputs.empty() && !options.input_tensors.empty()) {
    return refuse("Give `inputs` or `input_tensors`, not both");
  }
  if (options.output.empty()) {
    return refuse("No output is named. Give `output`, where the results go");
  }
  if (options.model_files.empty() && options.model_tensors.empty() &&
      options.settings.empty()) {
    return refuse(
        "Give `model_files`, `model_tensors` or `settings`, so that the job "
        "can tell its results from another model's");
  }
  if (options.batch_size < 1) {
    return refuse("`batch_size` is ", options.batch_size, ". Give 1 or more");
  }
  if (options.pool.workers < 0 || options.pool.workers > kMaxWorkers) {
    return refuse("`workers` is ", options.pool.workers, ". Give 1 to ",
                  kMaxWorkers, ", or 0 for one on each CPU");
  }
  if (const int workers = options.preparing_pool.workers;
      workers < 0 || workers > kMaxWorkers) {
    return refuse("`preparing_pool.workers` is ", workers, ". Give 1 to ",
                  kMaxWorkers, ", or 0 for one on each CPU");
  }
  if (options.shard && (options.shard->index < 0 ||
                        options.shard->index >= options.shard->count)) {
    return refuse("`shard` is ", options.shard->index, "/",
                  options.shard->count,
                  ". Give an index from 0 to one below the count");
  }
  if (options.max_failures < 0 ||
      options.max_initial_failures.value_or(0) < 0) {
    return refuse(
        options.max_failures < 0 ? "`max_failures`" : "`max_initial_failures`",
        " is negative. Give 1 or more, or 0 for no limit");
  }
  TINE_RETURN_IF_ERROR(CheckIsPlainPath("`inputs`", options.inputs, "*?[{",
                                        absl::StatusCode::kNotFound));
  // The other characters of patterns are likely enough in a new name.
  return CheckIsPlainPath("`output`", options.output, "*",
                          absl::StatusCode::kInvalidArgument);
}

absl::StatusOr<fs::path> ResolveOutput(const fs::path& given) {
  std::error_code error;
  fs::path path = fs::absolute(given, error);
  if (!error) path = fs::weakly_canonical(path, error);
  if (error) return ErrnoError(error.value(), "use the output " + Shown(given));
  return path.has_filename() ? path : path.parent_path();
}

}  // namespace tine::internal::batch
