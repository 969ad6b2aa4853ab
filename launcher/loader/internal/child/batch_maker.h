// Makes batches from a dataset: in a worker or, if the loader has none, in the
// caller.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_CHILD_BATCH_MAKER_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_CHILD_BATCH_MAKER_H_

#include <cstddef>
#include <cstdint>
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

// A request for one batch. It depends on no earlier request, so that a worker's
// replacement can answer it too.
struct BatchRequest {
  // Which call of Loader::Epoch the batch belongs to, counting from 1.
  uint64_t run = 0;
  // Numbers the requests that a loader sends to its workers, from 1.
  uint64_t ticket = 0;
  // The batch's position in the epoch, or in its shard of a stream.
  uint64_t number = 0;
  int64_t epoch = 0;
  // The size of a full batch; 0 asks for one sample, not stacked.
  int64_t rows = 0;

  // For an indexed dataset: the samples to load, and each one's seed.
  std::vector<uint64_t> indices = {};
  std::vector<uint64_t> seeds = {};

  // For a streaming dataset: the fields of its StreamShard.
  int64_t shard = 0;
  int64_t shards = 0;
  uint64_t seed = 0;
  uint64_t common_seed = 0;
  // Set for a stream's batches before EpochOptions::first_batch: their samples
  // are read and counted, but no batch is made.
  bool skip = false;
  bool drop_last = false;

  static constexpr auto kTineFields = std::tuple(
      &BatchRequest::run, &BatchRequest::ticket, &BatchRequest::number,
      &BatchRequest::epoch, &BatchRequest::rows, &BatchRequest::indices,
      &BatchRequest::seeds, &BatchRequest::shard, &BatchRequest::shards,
      &BatchRequest::seed, &BatchRequest::common_seed, &BatchRequest::skip,
      &BatchRequest::drop_last);
};

// A worker's reply is a list of this header and then, if `has_batch`, the
// batch.
struct ReplyHeader {
  uint64_t samples = 0;
  bool has_batch = false;
  // Fingerprints of all the samples that a stream had given before and after
  // this batch. They show whether a reopened stream repeated itself.
  uint64_t before = 0;
  uint64_t after = 0;

  static constexpr auto kTineFields =
      std::tuple(&ReplyHeader::samples, &ReplyHeader::has_batch,
                 &ReplyHeader::before, &ReplyHeader::after);
};

class BatchMaker {
 public:
  // Keeps the first `kept_batches` batches alive until it has made one more. So
  // a worker has all its buffers from the start, however quickly the caller
  // returns them.
  BatchMaker(std::unique_ptr<Source> source, int kept_batches);

  // Writes the reply to `out`, or fails `out`. Stops early if `abandoned`,
  // which is called before each sample, returns true.
  void Make(const BatchRequest& request, absl::FunctionRef<bool()> abandoned,
            Encoder& out);

  // The size of the largest batch stacked so far.
  size_t largest_batch_bytes() const { return largest_batch_bytes_; }

 private:
  // The position of the open stream.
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
    ReplyHeader header = {};
  };

  absl::Status LoadIndexed(Job& job);
  absl::Status LoadStreamed(Job& job);
  // Reads the stream's next batch, and returns how many samples it had. They
  // are dropped unless `keep` is set.
  absl::StatusOr<uint64_t> ReadBatch(Job& job, bool keep);
  absl::StatusOr<bool> LoadSample(Job& job, uint64_t index, uint64_t seed);
  absl::Status AddToBatch(Job& job, uint64_t index);
  void WriteReply(Job& job, Encoder& out);

  std::unique_ptr<Source> source_;
  size_t kept_batches_;
  std::vector<Stacker> kept_;
  size_t largest_batch_bytes_ = 0;
  Cursor cursor_;
  // Still set after Make only if its thread was cancelled.
  bool making_ = false;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_CHILD_BATCH_MAKER_H_
