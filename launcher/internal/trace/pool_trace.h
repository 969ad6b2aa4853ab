// One pool's part of the timeline. Every method needs the reactor's lock.

#ifndef TINE_LAUNCHER_INTERNAL_TRACE_POOL_TRACE_H_
#define TINE_LAUNCHER_INTERNAL_TRACE_POOL_TRACE_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/launcher/internal/trace/timeline.h"

namespace tine::internal {

class PoolTrace {
 public:
  // For a new pool; null unless TINE_TRACE is set. It may throw std::bad_alloc.
  static absl::StatusOr<std::shared_ptr<PoolTrace>> FromEnvironment();

  explicit PoolTrace(std::shared_ptr<Timeline> timeline);

  const std::shared_ptr<Timeline>& timeline() const { return timeline_; }
  // The track of the worker at `index`, which its replacements take over. It
  // may throw std::bad_alloc.
  Track TrackOf(int index);
  void OnQueueDepth(size_t depth);

 private:
  const std::shared_ptr<Timeline> timeline_;
  Track track_;
  std::vector<Track> workers_;
  size_t depth_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRACE_POOL_TRACE_H_
