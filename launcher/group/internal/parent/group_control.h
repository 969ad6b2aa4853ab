// The part of a group that does not depend on its result's type.

#ifndef TINE_LAUNCHER_GROUP_INTERNAL_PARENT_GROUP_CONTROL_H_
#define TINE_LAUNCHER_GROUP_INTERNAL_PARENT_GROUP_CONTROL_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/group/rank.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/launcher/process/process.h"

namespace tine::internal {

class Supervisor;

// Its methods are those of Group. Call them without the reactor's lock, which
// they take themselves.
class GroupControl {
 public:
  explicit GroupControl(std::shared_ptr<Supervisor> supervisor)
      : supervisor_(std::move(supervisor)) {}
  GroupControl(GroupControl&& other) noexcept = default;
  GroupControl& operator=(GroupControl&&) = delete;
  ~GroupControl();

  void Swap(GroupControl& other) noexcept {
    std::swap(supervisor_, other.supervisor_);
  }

  // If every rank succeeded, gives what `collect` does.
  absl::Status Wait(absl::Duration timeout,
                    absl::FunctionRef<absl::Status()> collect);
  bool done() const;
  std::optional<int> failed_rank() const;
  absl::Status Stop(absl::Duration grace, bool wait);
  absl::StatusOr<int> PollableFd() const;

 private:
  Owned<Supervisor> supervisor_;
};

struct LaunchedRanks {
  std::vector<ProcessHandle> handles;
  GroupControl control;
};

// `call` refers to `rank`, whose index is set for each process in turn. The
// ranks go to `adopt`, which may allocate.
absl::Status LaunchRanks(const Context& context, absl::Duration grace,
                         const Call& call, Rank& rank,
                         absl::FunctionRef<void(LaunchedRanks)> adopt);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_GROUP_INTERNAL_PARENT_GROUP_CONTROL_H_
