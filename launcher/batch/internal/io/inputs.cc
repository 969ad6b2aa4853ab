#include "tine/launcher/batch/internal/io/inputs.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/log.h"
#include "tine/serialization/formats/safetensors.h"

namespace tine::internal::batch {
namespace {

namespace fs = std::filesystem;

bool HasExtension(std::string_view name, const BatchOptions& options) {
  return options.extensions.empty() ||
         std::ranges::any_of(options.extensions, [&](std::string_view end) {
           return absl::EndsWithIgnoreCase(name, end);
         });
}

struct Walk {
  // `prefix` is empty, or ends with a slash.
  absl::Status Enter(const fs::path& folder, const std::string& prefix) {
    std::error_code ignored;
    const fs::path real = fs::canonical(folder, ignored);
    // A link to a folder above would never end.
    if (std::ranges::count(ancestors, real) > 0) return absl::OkStatus();

    const size_t first = names.size();
    std::vector<std::string> subfolders;
    TINE_RETURN_IF_ERROR(
        ReadFolder(folder, [&](const fs::directory_entry& entry) {
          std::string name = entry.path().filename();
          if (name.starts_with('.')) return;
          if (entry.is_directory(ignored)) {
            subfolders.push_back(std::move(name));
          } else if (HasExtension(name, options) && real / name != output) {
            names.push_back(prefix + name);
          }
        }));
    // Asked last, since another shard may be starting to write here.
    if (!prefix.empty() &&
        fs::exists(folder / kRecordName / kJobFileName, ignored)) {
      names.resize(first);
      return absl::OkStatus();
    }
    ancestors.push_back(real);
    for (const std::string& name : subfolders) {
      const std::string inner = absl::StrCat(prefix, name, "/");
      if (absl::Status status = Enter(folder / name, inner); !status.ok()) {
        names.push_back(inner);
        unreadable.emplace(inner, std::move(status));
      }
    }
    ancestors.pop_back();
    return absl::OkStatus();
  }

  const BatchOptions& options;
  const fs::path& output;
  std::vector<fs::path> ancestors = {};
  std::vector<std::string> names = {};
  std::map<std::string, absl::Status> unreadable = {};
};

absl::StatusOr<Inputs> ListFolder(const fs::path& folder,
                                  const BatchOptions& options,
                                  const fs::path& output) {
  Walk walk{.options = options, .output = output};
  TINE_RETURN_IF_ERROR(walk.Enter(folder, ""));
  if (walk.names.empty()) {
    return absl::NotFoundError(absl::StrCat(
        "There are no ", absl::StrJoin(options.extensions, " or "),
        options.extensions.empty() ? "" : " ", "files in ", Shown(folder)));
  }
  std::ranges::sort(walk.names);
  Inputs inputs{.names = std::move(walk.names), .folder = folder};
  for (const auto& [name, status] : walk.unreadable) {
    if (const auto index = inputs.Find(name)) inputs.refused[*index] = status;
  }
  return inputs;
}

Inputs ListTensors(const std::map<std::string, Tensor>& tensors) {
  Inputs inputs;
  for (const auto& [name, tensor] : tensors) {
    inputs.names.push_back(name);
    inputs.tensors.push_back(tensor);
  }
  return inputs;
}

}  // namespace

std::optional<size_t> Inputs::Find(std::string_view name) const {
  const auto place = std::ranges::lower_bound(names, name);
  if (place == names.end() || *place != name) return std::nullopt;
  return place - names.begin();
}

bool Inputs::Matches(size_t index, std::string_view fingerprint) const {
  if (are_files()) return HasFingerprint(folder / names[index], fingerprint);
  const absl::StatusOr<std::string> digest = DigestOfTensor(tensors[index]);
  return digest.ok() && *digest == fingerprint;
}

absl::StatusOr<Inputs> ListInputs(const BatchOptions& options,
                                  const fs::path& output) {
  if (!options.input_tensors.empty()) return ListTensors(options.input_tensors);

  std::error_code error;
  const fs::path path = fs::canonical(options.inputs, error);
  if (error) {
    return ErrnoError(error.value(),
                      "find the inputs " + Shown(options.inputs));
  }
  if (fs::is_directory(path, error)) return ListFolder(path, options, output);
  // The name as given: a link's target may have any.
  const std::string name = options.inputs.filename();
  if (HasExtension(name, options) && !name.ends_with(".safetensors")) {
    const fs::path folder = fs::absolute(options.inputs, error).parent_path();
    return Inputs{.names = {name}, .folder = fs::canonical(folder, error)};
  }
  const absl::StatusOr<TensorFile> file = ReadSafetensors(options.inputs);
  if (!file.ok() && name.ends_with(".safetensors")) return file.status();
  if (!file.ok()) {
    return absl::Status(
        file.status().code(),
        absl::StrCat(Shown(path), " is not an input. Name a folder, or one ",
                     absl::StrJoin(options.extensions, " or "),
                     " file. Tried as safetensors: ", file.status().message()));
  }
  if (file->tensors.empty()) {
    return absl::NotFoundError("There are no tensors in " + Shown(path));
  }
  return ListTensors(file->tensors);
}

}  // namespace tine::internal::batch
