// One pool of a job, with the calls that are under way in it. Not thread-safe.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RUN_STAGE_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RUN_STAGE_H_

#include <chrono>
#include <cstddef>
#include <map>
#include <utility>
#include <vector>

#include "tine/launcher/pool/future.h"
#include "tine/launcher/pool/internal/parent/batch_splitter.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal::batch {

class Stage : public PoolHandle {
 public:
  struct Running {
    BatchSplitter::Batch batch;
    FutureHandle call;
  };

  explicit Stage(PoolHandle pool)
      : PoolHandle(std::move(pool)), workers_(size()) {}

  using PoolHandle::SubmitCall;

  // Notes a call that the pool has accepted.
  void Add(Running running);
  // The calls that have ended since this was last called. Does not block.
  std::vector<Running> TakeEnded();
  // How many calls are queued or running.
  size_t calls() const { return running_.size(); }

  // How long the average worker has had a call.
  std::chrono::duration<double> busy_time() const { return busy_ / workers_; }

 private:
  // Adds to `busy_` the time since `running_` last changed.
  void CountBusyTime();

  size_t workers_;
  std::map<TaskId, Running> running_;
  std::chrono::duration<double> busy_{0};
  std::chrono::steady_clock::time_point last_change_;
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RUN_STAGE_H_
