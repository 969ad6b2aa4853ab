// A map in progress: takes items from its source to keep the pool busy, within
// its bound, and hands out the results. Use it without the reactor's lock.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_STATE_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_STATE_H_

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "tine/launcher/pool/internal/parent/map_source.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"

namespace tine::internal {

class MapState {
 public:
  MapState(std::shared_ptr<PoolCore> pool, MapOptions options, bool ordered,
           std::unique_ptr<MapSource> source);
  MapState(const MapState&) = delete;
  MapState& operator=(const MapState&) = delete;
  ~MapState();

  // As in MapCursor.
  std::optional<size_t> Advance();
  HeldResult::Shared TakeCurrent();

 private:
  size_t in_flight() const { return taken_ - given_; }
  void Refill();
  void SubmitUnsent();
  void WaitForResults();
  void ReadBounds();

  std::shared_ptr<PoolCore> pool_;
  MapOptions options_;
  std::unique_ptr<MapSource> source_;  // Null once it has no more to give.
  size_t taken_ = 0;
  size_t given_ = 0;

  // The bound on items in flight, and the higher one for tiny tasks.
  size_t bound_ = 0;
  size_t tiny_bound_ = 0;

  // A task goes through these in turn, and by one of the middle two.
  std::vector<TaskPtr> unsent_;
  std::deque<TaskPtr> in_order_;
  std::unordered_set<TaskPtr> in_any_order_;
  std::deque<TaskPtr> ready_;
  TaskPtr current_;

  // Null for an ordered map.
  std::shared_ptr<FinishedList> finished_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_STATE_H_
