// Checks that a child loaded the builds of the libraries that its parent runs.
// A library's file may have been replaced since the parent loaded it.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CALL_BUILDS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CALL_BUILDS_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "tine/core/os/internal/modules.h"

namespace tine::internal {

// In the parent: the file name and build of each module, for CheckBuilds.
std::string ListBuilds(std::span<const Module> modules);

// In the child: kFailedPrecondition if `own` has another build in place of one
// in `list`. It may have other modules, and lack those that the parent loaded
// for itself, but not one that LD_PRELOAD names in `preloads`.
absl::Status CheckBuilds(std::string_view list, std::span<const Module> own,
                         std::string_view preloads = "");

// The error for a library that is not the parent's.
absl::Status OtherBuildError(std::string_view path);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CALL_BUILDS_H_
