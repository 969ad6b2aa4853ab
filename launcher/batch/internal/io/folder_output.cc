#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/inputs.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"

namespace tine::internal::batch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTagStart = "for-";
constexpr size_t kTagDigits = 16;

// The digest in a partial file's name, given what follows kPartialFilePrefix.
std::optional<uint64_t> DigestInTag(std::string_view rest) {
  uint64_t digest = 0;
  if (absl::ConsumePrefix(&rest, kTagStart) &&
      absl::SimpleHexAtoi(rest.substr(0, kTagDigits), &digest)) {
    return digest;
  }
  return std::nullopt;
}

bool StaysInFolder(std::string_view stem) {
  for (const std::string_view part : absl::StrSplit(stem, '/')) {
    if (part.empty() || part == "." || part == ".." ||
        part.starts_with(".tine-") || absl::StrContains(part, '\0')) {
      return false;
    }
  }
  return true;
}

// What the names of the files in `inner` start with, as seen from `outer`.
std::string PrefixOf(const fs::path& inner, const fs::path& outer) {
  return inner.lexically_relative(outer).native() + "/";
}

absl::Status RefuseMisplaced(const fs::path& folder, Inputs& inputs) {
  const bool in_folder = !inputs.folder.empty();
  const std::string outputs_prefix = PrefixOf(folder, inputs.folder);
  const std::string inputs_prefix = PrefixOf(inputs.folder, folder);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = inputs.names[i];
    if (in_folder &&
        (folder == inputs.folder || name.starts_with(outputs_prefix))) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The output folder ", Shown(folder), " holds inputs, such as ",
          Printable(name), ". Choose another"));
    }
    if (!StaysInFolder(inputs.StemOf(i))) {
      inputs.refused.emplace(
          i, absl::InvalidArgumentError(
                 "This name is no plain path within the output folder. "
                 "Rename the input"));
    } else if (in_folder && inputs.StemOf(i).starts_with(inputs_prefix)) {
      inputs.refused.emplace(
          i, absl::InvalidArgumentError(
                 "Its result would land among the inputs. Choose an output "
                 "folder that does not contain them"));
    }
  }
  return absl::OkStatus();
}

void RefuseCollisions(Inputs& inputs) {
  std::vector<size_t> order(inputs.size());
  std::iota(order.begin(), order.end(), 0);
  const auto stem = [&](size_t index) { return inputs.StemOf(index); };
  std::ranges::sort(order, {}, stem);
  const auto refuse = [&](size_t index, size_t other) {
    inputs.refused.emplace(
        index, absl::InvalidArgumentError(Printable(
                   absl::StrCat(inputs.names[other], " would also give ",
                                stem(index), ".npy. Rename one of them"))));
  };
  for (size_t i = 1; i < order.size(); ++i) {
    if (stem(order[i - 1]) != stem(order[i])) continue;
    refuse(order[i - 1], order[i]);
    refuse(order[i], order[i - 1]);
  }
}

class FolderOutput final : public Output {
 public:
  FolderOutput(fs::path path, const Inputs& inputs)
      : path_(std::move(path)), inputs_(inputs) {}

  fs::path record_folder() const override { return path_ / kRecordName; }
  std::string WhatToDelete() const override {
    return absl::StrCat("the results and ", Shown(record_folder()));
  }

  absl::Status CheckUnused() const override {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      TINE_RETURN_IF_ERROR(CheckStopSignal());
      const fs::path file = FileOf(i);
      std::error_code ignored;
      if (fs::exists(fs::symlink_status(file, ignored))) {
        return absl::FailedPreconditionError(
            absl::StrCat(Shown(file),
                         " exists, and there is no record of what wrote it. "
                         "Move it away, or choose another output"));
      }
    }
    return absl::OkStatus();
  }

  void RemovePartialFiles(
      absl::FunctionRef<bool(std::optional<uint64_t>)> is_ours) const override {
    std::set<fs::path> folders;
    for (size_t i = 0; i < inputs_.size() && StopSignal() == 0; ++i) {
      folders.insert(FileOf(i).parent_path());
    }
    for (const fs::path& folder : folders) {
      ReadFolder(folder, [&](const fs::directory_entry& file) {
        const std::string name = file.path().filename();
        if (name.starts_with(kPartialFilePrefix) &&
            is_ours(DigestInTag(name.substr(kPartialFilePrefix.size())))) {
          std::error_code ignored;
          fs::remove(file, ignored);
        }
      }).IgnoreError();
    }
  }

  fs::path FileOf(size_t index) const override {
    if (inputs_.refused.contains(index)) return {};
    return path_ / absl::StrCat(inputs_.StemOf(index), ".npy");
  }

 private:
  fs::path path_;
  const Inputs& inputs_;
};

}  // namespace

std::string PartialTagOf(std::string_view input_name) {
  return absl::StrCat(
      kTagStart, absl::Hex(ShortDigest(input_name), absl::kZeroPad16), "-");
}

absl::StatusOr<std::unique_ptr<Output>> MakeFolderOutput(const fs::path& path,
                                                         Inputs& inputs) {
  std::error_code ignored;
  if (fs::exists(path, ignored) && !fs::is_directory(path, ignored)) {
    return absl::InvalidArgumentError(
        absl::StrCat("The output ", Shown(path), " is a file. Name a folder"));
  }
  TINE_RETURN_IF_ERROR(RefuseMisplaced(path, inputs));
  RefuseCollisions(inputs);
  return std::make_unique<FolderOutput>(path, inputs);
}

}  // namespace tine::internal::batch
