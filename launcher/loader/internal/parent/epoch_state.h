// One pass over a dataset: keeps the workers busy, and takes their batches in
// order.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_PARENT_EPOCH_STATE_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_PARENT_EPOCH_STATE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "tine/launcher/loader/internal/parent/workers.h"
#include "tine/launcher/loader/internal/sampler.h"
#include "tine/launcher/loader/options.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

class EpochState {
 public:
  struct Plan {
    LoaderOptions options = {};
    uint64_t run = 0;
    int64_t epoch = 0;
    size_t first_batch = 0;
    // Absent for a streaming dataset.
    std::optional<Sampler> sampler = std::nullopt;
  };

  EpochState(Plan plan, std::shared_ptr<Workers> workers);
  EpochState(const EpochState&) = delete;
  EpochState& operator=(const EpochState&) = delete;
  ~EpochState() { End(); }

  // Waits for the next batch, decodes it with `read`, and returns its status;
  // nothing at the end of the epoch. `read` may be called more than once, and
  // the last call counts. Does not throw.
  std::optional<absl::Status> Next(ValueReader read);

 private:
  // What is known of one worker's part of a stream.
  struct Shard {
    uint64_t requested = 0;
    uint64_t fingerprint = 0;
    bool ended = false;
  };

  // One worker's share of the window, for an indexed dataset.
  struct Load {
    int batches = 0;
    // Whether MoveWaitingBatches last found one of them unfinished.
    bool busy = false;
  };

  int LeastLoadedWorker() const;
  std::optional<PendingBatch> NextRequest() const;
  // Requests batches until the window is full. With no memory for a request, it
  // leaves that to the next call, and fails only if the window is empty.
  absl::Status FillWindow();
  // Gives the batches that wait behind another to workers that are idle and
  // have a buffer to spare. Returns whether some still wait.
  bool MoveWaitingBatches();
  // Waits for the first batch of the window, decodes it and removes it. If the
  // thread is cancelled as it waits, the batch stays there.
  absl::Status TakeFirst(ValueReader read, ReplyHeader& header);
  std::optional<absl::Status> NextIndexed(ValueReader read);
  std::optional<absl::Status> NextStreamed(ValueReader read);
  void End();

  Plan plan_;
  // Null once the epoch has ended.
  std::shared_ptr<Workers> workers_;
  // The batches that have been requested and not yet taken, in order.
  std::deque<PendingBatch> window_;
  // The numbers of the next batch to request, and of the next to take.
  size_t requested_ = 0;
  size_t taken_ = 0;
  // By worker.
  std::vector<Load> loads_;
  std::vector<Shard> shards_;
  // The worker whose turn it is to give a batch of a stream, if it has not
  // ended.
  size_t turn_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_PARENT_EPOCH_STATE_H_
