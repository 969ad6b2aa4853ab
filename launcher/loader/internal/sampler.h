// Which samples make up each batch, and their seeds. Users resume and reproduce
// runs by these numbers, so none of the arithmetic may ever change.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_SAMPLER_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_SAMPLER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tine/launcher/loader/options.h"

namespace tine::internal {

// The `index`th output of a SplitMix64 generator that starts at `key`.
constexpr uint64_t Mix(uint64_t key, uint64_t index) {
  uint64_t x = key + (index + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// How many samples a batch has at most.
size_t SamplesPerBatch(const LoaderOptions& options);

// The part of a streaming dataset that `worker` reads in that epoch.
StreamShard ShardOf(const LoaderOptions& options, int64_t epoch, int worker);

// The order of one epoch of an indexed dataset. It computes each position and
// holds no table, so it starts at once at any batch of a dataset of any size.
class Sampler {
 public:
  struct Draw {
    size_t index;
    uint64_t seed;
  };

  // Samples from `indices` if they are given, and otherwise from 0 to `size` -
  // 1.
  Sampler(const LoaderOptions& options, int64_t epoch, size_t size,
          std::optional<std::vector<size_t>> indices = std::nullopt);

  // These two count only this rank's share of the epoch.
  size_t samples() const { return samples_; }
  size_t batches() const;

  std::vector<Draw> Batch(size_t number) const;

 private:
  size_t Shuffled(size_t position) const;

  LoaderOptions options_;
  uint64_t key_;
  size_t size_;
  std::optional<std::vector<size_t>> indices_;
  size_t samples_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_SAMPLER_H_
