#include "tine/launcher/internal/trace/pool_trace.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {

absl::StatusOr<std::shared_ptr<PoolTrace>> PoolTrace::FromEnvironment() {
  TINE_ASSIGN_OR_RETURN(std::shared_ptr<Timeline> timeline,
                        Timeline::FromEnvironment());
  if (timeline == nullptr) return nullptr;
  return std::make_shared<PoolTrace>(std::move(timeline));
}

PoolTrace::PoolTrace(std::shared_ptr<Timeline> timeline)
    : timeline_(std::move(timeline)) {
  timeline_->Record([this] {
    track_ = timeline_->AddPool();
    timeline_->AddCounter(track_, R"("queue")", R"("tasks":0)");
  });
}

Track PoolTrace::TrackOf(int index) {
  if (std::cmp_greater_equal(index, workers_.size())) {
    workers_.resize(index + 1);
  }
  Track& track = workers_[index];
  if (track.row == 0) {
    timeline_->Record([&] { track = timeline_->AddWorker(track_, index); });
  }
  return track;
}

void PoolTrace::OnQueueDepth(size_t depth) {
  if (std::exchange(depth_, depth) == depth) return;
  timeline_->Record([&] {
    timeline_->AddCounter(track_, R"("queue")",
                          absl::StrCat(R"("tasks":)", depth));
    timeline_->CountBytes();
  });
}

}  // namespace tine::internal
