#include "tine/launcher/process/internal/call/builds.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

std::string_view FileName(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

}  // namespace

// A file name and a build in turn, each ended by a slash, which neither holds.
std::string ListBuilds(std::span<const Module> modules) {
  std::string list;
  for (const Module& module : modules) {
    absl::StrAppend(&list, FileName(module.path), "/", module.build, "/");
  }
  return list;
}

absl::Status CheckBuilds(std::string_view list, std::span<const Module> own,
                         std::string_view preloads) {
  const std::vector<std::string_view> words = absl::StrSplit(list, '/');
  for (size_t at = 0; at + 1 < words.size(); at += 2) {
    const std::string_view name = words[at];
    if (std::ranges::count(own, words[at + 1], &Module::build) > 0) continue;
    for (const Module& module : own) {
      // The parent may have two libraries of one name.
      if (FileName(module.path) == name &&
          std::ranges::count(words, module.build) == 0) {
        return OtherBuildError(module.path);
      }
    }
    // The loader only warns of a preload that it cannot find.
    for (const std::string_view path :
         absl::StrSplit(preloads, absl::ByAnyChar(" :"), absl::SkipEmpty())) {
      if (FileName(path) == name) return OtherBuildError(path);
    }
  }
  return absl::OkStatus();
}

absl::Status OtherBuildError(std::string_view path) {
  return absl::FailedPreconditionError(absl::StrCat(
      path.empty() ? "The program's file" : Printable(path),
      " is not the build that the parent loaded. Restart the program after "
      "replacing a library, or use fork"));
}

}  // namespace tine::internal
