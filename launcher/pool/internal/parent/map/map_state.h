// A map in progress. It takes items from its source to keep the pool busy, up
// to a bound, and hands out the results. Call it without the reactor's lock,
// which it takes itself.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_MAP_STATE_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_MAP_STATE_H_

#include <cstddef>
#include <memory>
#include <utility>

#include "tine/launcher/pool/internal/parent/map/map_source.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"

namespace tine::internal {

class MapState {
 public:
  // `batcher` is null unless the function is a batched one.
  MapState(std::shared_ptr<PoolCore> pool, std::shared_ptr<Batcher> batcher,
           MapOptions options, bool ordered, std::unique_ptr<MapSource> source);
  MapState(const MapState&) = delete;
  MapState& operator=(const MapState&) = delete;
  ~MapState();

  // Waits for the next result, and sets `index` to its item's. Returns false at
  // the end.
  bool Advance(size_t& index);
  // Decodes the result that Advance waited for. `read` is null for void.
  absl::Status ReadCurrent(const ValueReader* read);

 private:
  size_t in_flight() const { return taken_ - given_; }
  bool current_has_more() const {
    return current_ && position_ + 1 < current_->item_count;
  }
  MapState* earlier_stage() const {
    return source_ ? source_->earlier_stage() : nullptr;
  }
  // Whether the bound leaves room for more items, and the source may have some.
  bool WantsItems() const;

  // These three need the reactor's lock. They say whether a task has ended that
  // the caller may be given; whether Advance would return without waiting; and
  // whether Refill would take an item, here or in an earlier stage.
  bool HasFinishedTask() const;
  bool HasNext() const;
  bool CanRefill() const;

  HeldResult::Shared TakeCurrent();
  // Gives up the next item, for lack of memory for its task.
  bool SkipItem(size_t& index);

  // Submits items up to the bound, in the earlier stages and then in this one.
  // It takes only the results that an earlier stage has ready, so that this
  // stage's own are never held up by waiting for those.
  void Refill();
  // Returns false if there is no memory for a task, and then takes nothing.
  bool TakeItem();
  // Adds the item to the last unsent run, or to a new one. Returns false if it
  // needs a task of its own.
  bool AddToRun(const Call& call);
  bool StartRun(const Call& call);
  void SubmitUnsent();
  // Collects results ahead of the workers' word, and has them count on more.
  void Watch();
  // Waits until there is a result to give, or a stage to refill.
  void WaitForProgress();
  void ReadBounds();

  std::shared_ptr<PoolCore> pool_;
  std::shared_ptr<Batcher> batcher_;
  MapOptions options_;
  std::unique_ptr<MapSource> source_;  // Null once it has no more to give.
  const bool is_stage_;
  // How many items were taken from the source, and how many results were given
  // to the caller.
  size_t taken_ = 0;
  size_t given_ = 0;

  // The most items in flight, and the higher bound that applies while tasks are
  // tiny.
  size_t bound_ = 0;
  size_t tiny_bound_ = 0;
  bool last_was_tiny_ = true;
  // The most items in a run. With 1, each item gets a task of its own.
  size_t run_length_ = 1;
  bool watches_ = false;
  // Whether the last try to take an item found no memory for its task.
  bool out_of_memory_ = false;

  // A task goes from `unsent_` to `sent_`; then, once done, to `ready_`, and
  // last to `current_`. That is null for an item that got no task.
  MapTasks unsent_;
  MapTasks sent_;
  MapTasks ready_;
  TaskPtr current_;
  // Which item of `current_` the caller has been given.
  size_t position_ = 0;
  // A blank task, so that taking an item cannot fail for lack of one.
  TaskPtr spare_;

  // Where an unordered map's tasks report that they are done. Null for an
  // ordered map.
  std::shared_ptr<FinishedList> finished_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_MAP_MAP_STATE_H_
