// The batches of one epoch, as a range for one pass.
//
// Advancing blocks. A batch of an indexed dataset that fails gives its error,
// and the rest go on; an error from a stream, or the loss of a worker that
// cannot be replaced, is the last thing that the epoch gives. Destroying the
// range abandons the batches that are under way. Not thread-safe.

#ifndef TINE_LAUNCHER_LOADER_BATCHES_H_
#define TINE_LAUNCHER_LOADER_BATCHES_H_

#include <cstddef>
#include <iterator>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/internal/handle/one_pass_iterator.h"
#include "tine/launcher/loader/internal/parent/untyped_loader.h"
#include "tine/serialization/internal/wire.h"

namespace tine {

template <typename Batch>
class Loader;

template <typename Batch>
class Batches {
 public:
  using value_type = absl::StatusOr<Batch>;
  using iterator = internal::OnePassIterator<Batches, value_type>;

  // A second loop goes on after the last batch that the first one saw.
  iterator begin() { return ++iterator(this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  friend Loader<Batch>;
  friend iterator;
  explicit Batches(internal::EpochCursor cursor) : cursor_(std::move(cursor)) {}

  void Advance() {
    // First, so that its buffers are free for the batch that is ordered next.
    current_.reset();
    std::optional<Batch> batch;
    std::optional<absl::Status> status = cursor_.Next(
        [&](internal::Decoder& in) { internal::DecodeInto(in, batch); });
    if (status) {
      current_.emplace(internal::ValueOrError(*std::move(status), batch));
    }
  }

  internal::EpochCursor cursor_;
  std::optional<value_type> current_;
};

}  // namespace tine

#endif  // TINE_LAUNCHER_LOADER_BATCHES_H_
