// Tells whether a child that died of SIGKILL was likely killed for lack of
// memory. The kernel says only that its cgroup's count of such kills has risen.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_OOM_KILLS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_OOM_KILLS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "tine/core/memory/internal/cgroup_memory.h"
#include "tine/core/os/internal/fork.h"
#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

// Every method needs the reactor's lock. None throws.
class OomKills {
 public:
  static OomKills& Get() { return PerProcess<OomKills>(); }

  OomKills() = default;
  // `root` is as for MemoryCgroups::Find.
  explicit OomKills(std::string root) : root_(std::move(root)) {}

  // The count for a child that starts now, as of the last second; nothing if
  // the system keeps none.
  std::optional<int64_t> CountAtStart();
  // Whether there has been a kill since that count which no other child's death
  // has been put down to. If so, this child's now is.
  bool ExplainsDeath(int64_t count_at_start);

 private:
  void Read();

  std::string root_;
  std::optional<MemoryCgroups> cgroups_;
  std::optional<int64_t> count_;
  Deadline good_until_;
  int64_t explained_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_OOM_KILLS_H_
