#include "tine/launcher/batch/internal/run/stage.h"

#include <algorithm>

namespace tine::internal::batch {

void Stage::Add(Running running) {
  CountBusyTime();
  const TaskId id = running.call.id();
  running_.emplace(id, std::move(running));
}

std::vector<Stage::Running> Stage::TakeEnded() {
  CountBusyTime();
  std::vector<Running> ended;
  for (const TaskId id : TakeFinished()) {
    ended.push_back(std::move(running_.extract(id).mapped()));
  }
  return ended;
}

void Stage::CountBusyTime() {
  const auto now = std::chrono::steady_clock::now();
  const auto busy_workers =
      static_cast<double>(std::min(running_.size(), workers_));
  busy_ += busy_workers * (now - std::exchange(last_change_, now));
}

}  // namespace tine::internal::batch
