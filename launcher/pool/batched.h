// What Pool::Batched gives: a function of many items, called with one at a
// time.
//
//   std::vector<Label> Predict(Model& model, std::vector<tine::Tensor> images);
//
//   auto predict = pool->Batched(&Predict, {.max_batch = 16});
//   tine::Future<Label> label = predict.Submit(image);
//   for (absl::StatusOr<Label>& y : predict.Map(decoders->Map(&Decode, paths)))
//
// A free worker is sent the waiting items as soon as there are `max_batch`, or
// the oldest has waited `max_wait`. So batches grow while the workers are busy.
// If a call fails as a whole, throws, crashes or times out, its halves run
// again until the item at fault fails alone, so the function may see an item
// more than once. It always sees private tensors as they were submitted.
//
// Everything here is thread-safe, except moving or destroying a handle that is
// in use. Destroying it cancels nothing. It may outlive its pool, which then
// refuses its items.

#ifndef TINE_LAUNCHER_POOL_BATCHED_H_
#define TINE_LAUNCHER_POOL_BATCHED_H_

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/pool/future.h"
#include "tine/launcher/pool/internal/parent/map/map_source.h"
#include "tine/launcher/pool/map.h"
#include "tine/launcher/pool/options.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine {
namespace internal {

class Batcher;
class PoolCore;

// The part of a BatchedFunction that does not depend on its types.
class BatchedHandle {
 public:
  // `pool` is null for an inert pool, and `batcher` if there was no memory for
  // it.
  BatchedHandle(std::shared_ptr<PoolCore> pool,
                std::shared_ptr<Batcher> batcher)
      : pool_(std::move(pool)), batcher_(std::move(batcher)) {}

  FutureHandle Submit(const TaskOptions& options, ValueWriter item) const;
  absl::StatusOr<FutureHandle> TrySubmit(const TaskOptions& options,
                                         ValueWriter item) const;
  MapCursor StartMap(MapOptions options, bool ordered,
                     MapSourceMaker make_source) const;

 private:
  Owned<PoolCore> pool_;
  Owned<Batcher> batcher_;
};

}  // namespace internal

template <typename Item, typename Result>
class BatchedFunction {
 public:
  // Encodes the item and queues it. It blocks only while `max_queued` items
  // wait. If the item is refused, its future holds the error.
  //
  // A call may run for the shortest timeout among its items. An item's retries
  // apply once it is alone, and it cannot ask for a worker. Cancelling an item
  // kills its worker only if no other item of the call is still wanted.
  Future<Result> Submit(Item item) const { return Submit({}, std::move(item)); }
  Future<Result> Submit(const TaskOptions& options, Item item) const {
    return internal::Factory::Make<Future<Result>>(
        handle_.Submit(options, internal::WriterOf(std::move(item))));
  }

  // The same, but a full queue is kUnavailable, and any refusal is returned.
  absl::StatusOr<Future<Result>> TrySubmit(Item item) const {
    return TrySubmit({}, std::move(item));
  }
  absl::StatusOr<Future<Result>> TrySubmit(const TaskOptions& options,
                                           Item item) const {
    absl::StatusOr<FutureHandle> future =
        handle_.TrySubmit(options, internal::WriterOf(std::move(item)));
    if (!future.ok()) return future.status();
    return internal::Factory::Make<Future<Result>>(*std::move(future));
  }

  // As Pool::Map and Pool::MapUnordered. The range may be another map's
  // results.
  template <typename Range>
  MapResults<Result> Map(Range&& range) const {
    return MakeMap<true>({}, std::forward<Range>(range));
  }
  template <typename Range>
  MapResults<Result> Map(MapOptions options, Range&& range) const {
    return MakeMap<true>(std::move(options), std::forward<Range>(range));
  }
  template <typename Range>
  MapResults<Result, false> MapUnordered(Range&& range) const {
    return MakeMap<false>({}, std::forward<Range>(range));
  }
  template <typename Range>
  MapResults<Result, false> MapUnordered(MapOptions options,
                                         Range&& range) const {
    return MakeMap<false>(std::move(options), std::forward<Range>(range));
  }

 private:
  friend struct internal::Factory;
  explicit BatchedFunction(internal::BatchedHandle handle)
      : handle_(std::move(handle)) {}

  template <bool kOrdered, typename Range>
  MapResults<Result, kOrdered> MakeMap(MapOptions options,
                                       Range&& range) const {
    // An item names no function: the batch that it joins does.
    const auto make_source = [&] {
      return std::make_unique<internal::RangeSource<Item, Range>>(
          nullptr, 0, std::forward<Range>(range));
    };
    return internal::Factory::Make<MapResults<Result, kOrdered>>(
        handle_.StartMap(std::move(options), kOrdered, make_source));
  }

  internal::BatchedHandle handle_;
};

}  // namespace tine

#endif  // TINE_LAUNCHER_POOL_BATCHED_H_
