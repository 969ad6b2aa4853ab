// The settings of a loader and of one epoch, and what a dataset is told.

#ifndef TINE_LAUNCHER_LOADER_OPTIONS_H_
#define TINE_LAUNCHER_LOADER_OPTIONS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/time/time.h"

namespace tine {

struct LoaderOptions {
  // With 0, each batch is made in the calling thread, when it is asked for.
  int workers = 0;
  // At most 2^24. With 0 there is no batching: samples come one by one, as they
  // are.
  int64_t batch_size = 1;
  // Page-locks the batches, which starts CUDA. Does nothing with no GPU.
  bool pin_memory = false;
  // A new order for each epoch. It depends only on `seed`, the epoch's number
  // and the dataset's size, on every platform and in every release. Not for
  // streaming datasets.
  bool shuffle = false;
  // Decides the order and the seeds that the dataset is given. Give every rank
  // the same one.
  uint64_t seed = 0;
  // Leaves out a last batch that is not full.
  bool drop_last = false;
  // This loader gives the share of one of `ranks` processes.
  int rank = 0;
  int ranks = 1;
  // Gives all ranks equally many samples of an indexed dataset, so that none
  // waits for another's last step: the first few samples are repeated, or with
  // `drop_last` the last few are left out. Turn it off to evaluate.
  bool even_shares = true;
  // How many batches are made ahead of the caller, for each worker; from 1 to
  // 1,024.
  int prefetch = 2;
  // How long a worker, or its replacement, may take to start or to make one
  // batch before it is killed. Has no effect without workers.
  absl::Duration timeout = absl::InfiniteDuration();
  // Without it, each epoch has new workers, which end with it.
  bool persistent_workers = true;
  // How many more times a batch is begun if its worker dies under it.
  int retries = 2;
};

struct EpochOptions {
  // Resumes: gives what the whole epoch would, less this many batches.
  size_t first_batch = 0;
  // Samples to go through in place of all of an indexed dataset's: a subset, a
  // weighted draw, an order of your own. They are shuffled and shared among the
  // ranks as the dataset would be.
  std::optional<std::vector<size_t>> indices = std::nullopt;
};

// For an indexed dataset's Get.
struct SampleInfo {
  int64_t epoch = 0;
  // For this sample's random draws. It depends only on the loader's seed, the
  // epoch and the sample's place in the epoch.
  uint64_t seed = 0;
};

// For a streaming dataset's Open: the part that one worker of one rank reads.
struct StreamShard {
  int64_t epoch = 0;
  // From 0 to `count`, which is ranks times workers, or ranks if it has none.
  int64_t index = 0;
  int64_t count = 1;
  // Differs for each shard and epoch.
  uint64_t seed = 0;
  // Differs for each epoch, but all shards have the same: for shuffling a list
  // of files before it is divided.
  uint64_t common_seed = 0;
};

}  // namespace tine

#endif  // TINE_LAUNCHER_LOADER_OPTIONS_H_
