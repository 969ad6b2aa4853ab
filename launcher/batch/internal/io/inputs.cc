#include "tine/launcher/batch/internal/io/inputs.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/log.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"
#include "tine/launcher/batch/internal/run/summary.h"
#include "tine/serialization/formats/safetensors.h"

namespace tine::internal::batch {
namespace {

namespace fs = std::filesystem;
using Counts = std::map<std::string, int64_t>;

bool HasExtension(std::string_view name, const BatchOptions& options) {
  return options.extensions.empty() ||
         std::ranges::any_of(options.extensions, [&](std::string_view end) {
           return absl::EndsWithIgnoreCase(name, end);
         });
}

void CountSkipped(std::string_view name, Counts& skipped) {
  ++skipped[absl::AsciiStrToLower(fs::path(name).extension().native())];
}

// Searches a folder and its subfolders. Names are paths from the top folder.
struct FolderSearch {
  // `prefix` is empty, or ends with a slash.
  absl::Status Enter(const fs::path& folder, const std::string& prefix) {
    std::error_code ignored;
    const fs::path real = fs::canonical(folder, ignored);
    // A link to a folder above would never end.
    if (std::ranges::count(ancestors, real) > 0) return absl::OkStatus();

    const size_t files_before = files.size();
    const size_t archives_before = archives.size();
    Counts skipped_here;
    std::vector<std::string> subfolders;
    TINE_RETURN_IF_ERROR(
        ReadFolder(folder, [&](const fs::directory_entry& entry) {
          std::string name = entry.path().filename();
          if (name.starts_with('.')) return;
          if (entry.is_directory(ignored)) {
            subfolders.push_back(std::move(name));
          } else if (real / name == output) {
            return;
          } else if (takes_tensors && IsArchiveName(name)) {
            archives.push_back(prefix + name);
          } else if (HasExtension(name, options)) {
            files.push_back(prefix + name);
          } else {
            CountSkipped(name, skipped_here);
          }
        }));
    // Asked last, since another shard may be starting to write here.
    if (!prefix.empty() &&
        fs::exists(folder / kRecordName / kJobFileName, ignored)) {
      files.resize(files_before);
      archives.resize(archives_before);
      return absl::OkStatus();
    }
    for (const auto& [extension, count] : skipped_here) {
      skipped[extension] += count;
    }
    ancestors.push_back(real);
    for (const std::string& name : subfolders) {
      const std::string inner = absl::StrCat(prefix, name, "/");
      absl::Status status = Enter(folder / name, inner);
      TINE_RETURN_IF_ERROR(CheckStopSignal());
      if (!status.ok()) unreadable.emplace(inner, std::move(status));
    }
    ancestors.pop_back();
    return absl::OkStatus();
  }

  const BatchOptions& options;
  const fs::path& output;
  bool takes_tensors;
  std::vector<fs::path> ancestors = {};
  std::vector<std::string> files = {};
  std::vector<std::string> archives = {};
  // The subfolders and archives that could not be listed. Each fails as if it
  // were one input.
  std::map<std::string, absl::Status> unreadable = {};
  Counts skipped = {};
};

// Adds the archive's members to the inputs, with `prefix` before their names.
absl::Status AddMembers(const fs::path& path, const std::string& prefix,
                        Inputs& inputs) {
  inputs.archives[prefix] = path;
  TINE_ASSIGN_OR_RETURN(const std::unique_ptr<Archive> archive,
                        Archive::Open(path));
  const std::vector<std::string> members = archive->MemberNames();
  if (members.empty()) {
    return absl::NotFoundError("There are no tensors in " + Shown(path));
  }
  for (const std::string& name : members) inputs.names.push_back(prefix + name);
  for (const std::string& name : archive->OtherFiles()) {
    CountSkipped(name, inputs.skipped);
  }
  return absl::OkStatus();
}

// `errors` is by name.
void Refuse(const std::map<std::string, absl::Status>& errors, Inputs& inputs) {
  for (const auto& [name, error] : errors) {
    if (const auto index = inputs.Find(name)) inputs.refused[*index] = error;
  }
}

// The entry of `inputs.archives` that holds the input with this name.
const auto& ArchiveOf(const Inputs& inputs, const std::string& name) {
  return *std::prev(inputs.archives.upper_bound(name));
}

void FillMemberStems(Inputs& inputs) {
  inputs.member_stems = inputs.names;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs.refused.contains(i)) continue;
    const std::string& prefix = ArchiveOf(inputs, inputs.names[i]).first;
    const size_t dot = prefix.rfind('.');
    inputs.member_stems[i].erase(dot, prefix.size() - 1 - dot);
  }
}

absl::StatusOr<Inputs> ListFolder(const fs::path& folder, FolderSearch search) {
  TINE_RETURN_IF_ERROR(search.Enter(folder, ""));
  Inputs inputs{.names = std::move(search.files),
                .folder = folder,
                .skipped = std::move(search.skipped)};
  // An archive beside plain inputs is more likely a model, or a packed copy of
  // them, than a further input.
  const bool has_files = !inputs.names.empty();
  for (const std::string& name : search.archives) {
    TINE_RETURN_IF_ERROR(CheckStopSignal());
    if (has_files) {
      CountSkipped(name, inputs.skipped);
    } else if (absl::Status added =
                   AddMembers(folder / name, name + "/", inputs);
               !added.ok()) {
      search.unreadable.emplace(name, std::move(added));
    }
  }
  for (const auto& [name, error] : search.unreadable) {
    inputs.names.push_back(name);
  }
  if (inputs.names.empty()) {
    const std::vector<std::string>& extensions = search.options.extensions;
    return absl::NotFoundError(
        absl::StrCat("There are no ", absl::StrJoin(extensions, " or "),
                     extensions.empty() ? "" : " ", "files in ", Shown(folder),
                     inputs.skipped.empty()
                         ? ""
                         : ". It has " + DescribeSkippedFiles(inputs.skipped)));
  }
  std::ranges::sort(inputs.names);
  Refuse(search.unreadable, inputs);
  if (inputs.are_in_archives()) FillMemberStems(inputs);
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
  const auto found = std::ranges::lower_bound(names, name);
  if (found == names.end() || *found != name) return std::nullopt;
  return found - names.begin();
}

std::string_view Inputs::StemOf(size_t index) const {
  if (!member_stems.empty()) return member_stems[index];
  const std::string_view name = names[index];
  const size_t dot = name.find_last_of("./");
  const bool has_extension =
      are_files() && dot != name.npos && name[dot] == '.';
  return has_extension ? name.substr(0, dot) : name;
}

std::pair<fs::path, std::string> Inputs::MemberOf(size_t index) const {
  const auto& [prefix, path] = ArchiveOf(*this, names[index]);
  return {path, names[index].substr(prefix.size())};
}

bool Inputs::Matches(size_t index, std::string_view fingerprint) const {
  if (refused.contains(index)) return false;
  if (are_files()) return HasFingerprint(folder / names[index], fingerprint);
  if (!are_in_archives()) {
    const absl::StatusOr<std::string> digest = DigestOfTensor(tensors[index]);
    return digest.ok() && *digest == fingerprint;
  }
  const auto [path, member] = MemberOf(index);
  const absl::StatusOr<const Archive*> archive = last_archive.Open(path);
  if (!archive.ok()) return false;
  const absl::StatusOr<std::string> now = (*archive)->Fingerprint(member);
  return now.ok() && *now == fingerprint;
}

absl::StatusOr<Inputs> ListInputs(const BatchOptions& options,
                                  const fs::path& output, bool takes_tensors) {
  if (!options.input_tensors.empty()) return ListTensors(options.input_tensors);

  std::error_code error;
  const fs::path path = fs::canonical(options.inputs, error);
  if (error) {
    return ErrnoError(error.value(),
                      "find the inputs " + Shown(options.inputs));
  }
  if (fs::is_directory(path, error)) {
    return ListFolder(path, {options, output, takes_tensors});
  }
  // The name as given: a link's target may have any.
  const std::string name = options.inputs.filename();
  if (takes_tensors && IsNpzName(name)) {
    Inputs inputs;
    TINE_RETURN_IF_ERROR(
        AddMembers(fs::absolute(options.inputs, error), "", inputs));
    return inputs;
  }
  if (HasExtension(name, options) && !name.ends_with(".safetensors")) {
    const fs::path folder = fs::absolute(options.inputs, error).parent_path();
    return Inputs{.names = {name}, .folder = fs::canonical(folder, error)};
  }
  absl::StatusOr<TensorFile> file = ReadSafetensors(options.inputs);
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
  const std::map<std::string, absl::Status> unread = UnreadTensorsOf(*file);
  for (const auto& entry : unread) file->tensors.try_emplace(entry.first);
  Inputs inputs = ListTensors(file->tensors);
  Refuse(unread, inputs);
  return inputs;
}

}  // namespace tine::internal::batch
