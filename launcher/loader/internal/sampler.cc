#include "tine/launcher/loader/internal/sampler.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tine::internal {
namespace {

// Each use of an epoch's key has numbers of its own.
enum Use : uint8_t { kOrder = 0, kSamples = 1, kShards = 2, kAllShards = 3 };

uint64_t EpochKey(const LoaderOptions& options, int64_t epoch) {
  return Mix(Mix(options.seed, 0), static_cast<uint64_t>(epoch));
}

size_t ShareOf(const LoaderOptions& options, size_t size) {
  const size_t left_over = size % options.ranks;
  const bool has_one_more = options.even_shares
                                ? left_over > 0 && !options.drop_last
                                : std::cmp_less(options.rank, left_over);
  return size / options.ranks + (has_one_more ? 1 : 0);
}

}  // namespace

size_t SamplesPerBatch(const LoaderOptions& options) {
  return std::max<size_t>(options.batch_size, 1);
}

StreamShard ShardOf(const LoaderOptions& options, int64_t epoch, int worker) {
  const uint64_t key = EpochKey(options, epoch);
  const int64_t index = int64_t{worker} * options.ranks + options.rank;
  return {.epoch = epoch,
          .index = index,
          .count = int64_t{options.ranks} * std::max(options.workers, 1),
          .seed = Mix(Mix(key, kShards), index),
          .common_seed = Mix(key, kAllShards)};
}

Sampler::Sampler(const LoaderOptions& options, int64_t epoch, size_t size,
                 std::optional<std::vector<size_t>> indices)
    : options_(options),
      key_(EpochKey(options, epoch)),
      size_(indices ? indices->size() : size),
      indices_(std::move(indices)),
      samples_(ShareOf(options, size_)) {}

size_t Sampler::batches() const {
  const size_t full = SamplesPerBatch(options_);
  return samples_ / full + (samples_ % full > 0 && !options_.drop_last ? 1 : 0);
}

std::vector<Sampler::Draw> Sampler::Batch(size_t number) const {
  const size_t first = number * SamplesPerBatch(options_);
  std::vector<Draw> draws(
      std::min(SamplesPerBatch(options_), samples_ - first));
  for (size_t row = 0; row < draws.size(); ++row) {
    const size_t position = (first + row) * options_.ranks + options_.rank;
    size_t index = position % size_;
    if (options_.shuffle) index = Shuffled(index);
    draws[row] = {.index = indices_ ? (*indices_)[index] : index,
                  .seed = Mix(Mix(key_, kSamples), position)};
  }
  return draws;
}

// A Feistel network permutes the numbers of some even count of bits. Applying
// it again until the result is in range permutes those below the size. With
// halves of fewer than four bits, some orders would be much likelier than
// others.
size_t Sampler::Shuffled(size_t position) const {
  constexpr int kRounds = 12;
  const int half =
      std::max((static_cast<int>(std::bit_width(size_ - 1)) + 1) / 2, 4);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  const uint64_t key = Mix(key_, kOrder);
  uint64_t value = position;
  do {
    for (int round = 0; round < kRounds; ++round) {
      const uint64_t low = value & mask;
      value = (low << half) |
              ((value >> half) ^ (Mix(Mix(key, round), low) & mask));
    }
  } while (value >= size_);
  return value;
}

}  // namespace tine::internal
