// What a child is given besides its function: the parent's environment,
// directory, streams, limits and so on at the moment of launch, changed as
// ProcessOptions say.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_SURROUNDINGS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_SURROUNDINGS_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/process/context.h"

namespace tine::internal {

// A field that is absent or empty leaves that setting as the child has it.
struct Surroundings {
  struct Limit {
    int resource = 0;
    uint64_t soft = 0;
    uint64_t hard = 0;
    // Whether the user asked for it, so that failing to set it is an error.
    bool required = false;
    static constexpr auto kTineFields = std::tuple(
        &Limit::resource, &Limit::soft, &Limit::hard, &Limit::required);
  };

  // Each "NAME=value" ends in a zero byte.
  std::optional<std::string> environment;
  DescriptorPtr directory;
  std::optional<int> umask;
  // Each descriptor to pass, with the number that it is to have in the child. A
  // null one stands for a copy of the child's standard output.
  std::vector<std::pair<int, DescriptorPtr>> descriptors;
  std::vector<Limit> limits;
  std::vector<int> cpus;
  bool cpus_required = false;
  int priority = 0;
  bool priority_required = false;
  std::string name;
  uint64_t idle_memory_limit = 0;
  // The three user ids, the three group ids, then the other groups.
  std::vector<uint32_t> identity;
  // The loader's variables that ProcessOptions::environment sets or removes.
  std::vector<std::string> chosen_loader_variables;
  // For a spawned child: the parent's libraries, as ListBuilds gives them.
  std::string builds;
  uint64_t memory_limit = 0;
  bool stack_traces = false;

  static constexpr auto kTineFields =
      std::tuple(&Surroundings::environment, &Surroundings::directory,
                 &Surroundings::umask, &Surroundings::descriptors,
                 &Surroundings::limits, &Surroundings::cpus,
                 &Surroundings::cpus_required, &Surroundings::priority,
                 &Surroundings::priority_required, &Surroundings::name,
                 &Surroundings::idle_memory_limit, &Surroundings::identity,
                 &Surroundings::chosen_loader_variables, &Surroundings::builds,
                 &Surroundings::memory_limit, &Surroundings::stack_traces);
};

// Whether such a stream is a pipe to the parent, made for each child.
bool NeedsOwnPipe(const Stdio& stdio);

// Runs in the parent. With `inherited`, leaves out what a child that is forked
// at once gets anyway. `default_threads` is the thread count if neither the
// options nor the environment give one. The streams that need a pipe are left
// to the caller.
absl::StatusOr<Surroundings> GatherSurroundings(const ProcessOptions& options,
                                                bool inherited,
                                                int default_threads);

// This process's user and group ids, in the form of Surroundings::identity.
std::vector<uint32_t> CurrentIdentity();

// An array for execve or `environ`: pointers into `environment`, then null.
std::vector<char*> EnvironmentPointers(std::string& environment);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_SURROUNDINGS_H_
