// Makes batches from a dataset: in a worker, or with none in the caller.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_CHILD_BATCH_MAKER_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_CHILD_BATCH_MAKER_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/loader/internal/source.h"
#include "tine/launcher/loader/internal/stacker.h"
#include "tine/launcher/loader/options.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// Says all that is needed, so that a worker's replacement can answer it too.
struct BatchRequest {
  // Which call of Epoch it belongs to, from 1.
  uint64_t run = 0;
  // The batch's place in the epoch, or in its shard of a stream.
  uint64_t number = 0;
  int64_t epoch = 0;
  // The size of a full batch; 0 for one sample as it is.
  int64_t rows = 0;

  // For an indexed dataset.
  std::vector<uint64_t> indices = {};
  std::vector<uint64_t> seeds = {};

  // For a stream.
  int64_t shard = 0;
  int64_t shards = 0;
  uint64_t seed = 0;
  uint64_t common_seed = 0;
  // The samples are to be read and counted, but no batch made.
  bool skip = false;
  bool drop_last = false;

  static constexpr auto kTineFields = std::tuple(
      &BatchRequest::run, &BatchRequest::number, &BatchRequest::epoch,
      &BatchRequest::rows, &BatchRequest::indices, &BatchRequest::seeds,
      &BatchRequest::shard, &BatchRequest::shards, &BatchRequest::seed,
      &BatchRequest::common_seed, &BatchRequest::skip,
      &BatchRequest::drop_last);
};

// A reply is a list of this and then, if `has_batch`, the batch.
struct BatchReceipt {
  uint64_t samples = 0;
  bool has_batch = false;
  // Fingerprints of all that a stream had given before and after this batch.
  uint64_t before = 0;
  uint64_t after = 0;

  static constexpr auto kTineFields =
      std::tuple(&BatchReceipt::samples, &BatchReceipt::has_batch,
                 &BatchReceipt::before, &BatchReceipt::after);
};

class BatchMaker {
 public:
  // Holds on to the last `kept_batches`, so that it goes round the same buffers
  // from the start, however quickly they come back.
  BatchMaker(std::unique_ptr<Source> source, int kept_batches);

  // Writes the reply, or fails `out`. Asks `abandoned` before each sample.
  void Make(const BatchRequest& request, absl::FunctionRef<bool()> abandoned,
            Encoder& out);

  // The size of the largest batch that it has stacked.
  size_t largest_batch_bytes() const { return largest_batch_bytes_; }

 private:
  // Where the open stream stands.
  struct Cursor {
    uint64_t run = 0;
    uint64_t next_batch = 0;
    uint64_t fingerprint = 0;
    bool ended = false;
  };

  // One request while it is being answered.
  struct Job {
    const BatchRequest& request;
    absl::FunctionRef<bool()> abandoned;
    std::optional<Stacker> stacker = std::nullopt;
    BatchReceipt receipt = {};
  };

  absl::Status LoadIndexed(Job& job);
  absl::Status LoadStreamed(Job& job);
  // Reads the stream's next batch, and gives the number of its samples.
  absl::StatusOr<uint64_t> ReadBatch(Job& job, bool keep);
  absl::StatusOr<bool> LoadSample(Job& job, uint64_t index, uint64_t seed);
  absl::Status AddToBatch(Job& job, uint64_t index);
  void WriteReply(Job& job, Encoder& out);

  std::unique_ptr<Source> source_;
  size_t kept_batches_;
  std::deque<Stacker> kept_;
  size_t largest_batch_bytes_ = 0;
  Cursor cursor_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_CHILD_BATCH_MAKER_H_
