// Worker processes that run tasks, and are replaced when they die.
//
//   auto pool = tine::LaunchPool(context, {.workers = 4});  // StatusOr<Pool<>>
//   tine::Future<int> future = pool->Submit(&Square, 7);
//   for (absl::StatusOr<int>& y : pool->Map(&Scale, inputs, factor)) { ... }
//
// A task is a function as for Launch. A worker that dies costs only the task
// that it was running. Everything here is thread-safe, except moving or
// destroying a pool that is in use. A pool inherited by fork is inert.

#ifndef TINE_LAUNCHER_POOL_POOL_H_
#define TINE_LAUNCHER_POOL_POOL_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/pool/batched.h"  // IWYU pragma: export
#include "tine/launcher/pool/future.h"   // IWYU pragma: export
#include "tine/launcher/pool/internal/batched_call.h"
#include "tine/launcher/pool/internal/parent/map/map_source.h"
#include "tine/launcher/pool/map.h"          // IWYU pragma: export
#include "tine/launcher/pool/options.h"      // IWYU pragma: export
#include "tine/launcher/pool/this_worker.h"  // IWYU pragma: export
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/launcher/process/process.h"

namespace tine {

class PoolHandle;

namespace internal {

class PoolCore;

absl::StatusOr<PoolHandle> StartPool(const Context& context,
                                     PoolOptions options, const Call* setup);

template <typename State, typename List>
inline constexpr bool kStartsWith = false;
template <typename State, typename First, typename... Rest>
inline constexpr bool kStartsWith<State, std::tuple<First, Rest...>> =
    std::is_same_v<State, std::remove_cvref_t<First>>;

// 1 if the function takes a worker's State first, else 0.
template <typename State, typename Function>
inline constexpr size_t kStateParameters =
    kStartsWith<State, typename SignatureOf<Function>::ParameterList> ? 1 : 0;

template <typename Function>
concept NotOptions = !OneOf<Function, TaskOptions, MapOptions>;

}  // namespace internal

// What every Pool<State> can do, whatever its State.
class PoolHandle {
 public:
  PoolHandle(PoolHandle&& other) noexcept = default;
  PoolHandle& operator=(PoolHandle&& other) noexcept;
  // Blocks, as Stop() does.
  ~PoolHandle();

  // Blocks until every worker has finished its setup, or gives the cause if one
  // cannot. Tasks may be submitted before that.
  absl::Status WaitUntilReady(
      absl::Duration timeout = absl::InfiniteDuration()) const;

  // Takes no more tasks, but for those that callbacks submit, and blocks until
  // all have ended, their callbacks have run and the workers have exited. After
  // `timeout`, which may be zero, it gives kDeadlineExceeded and the closing
  // goes on. Also reports a worker that could not be started.
  absl::Status Close(absl::Duration timeout = absl::InfiniteDuration());

  // Cancels every task, stops the workers as Process::Stop does, and blocks
  // until they have exited and the callbacks have run. The running task of a
  // worker that has called HandleStopRequests may still end within `grace`.
  absl::Status Stop(absl::Duration grace = kDefaultGrace);

  // Begins the same, and does not block. Close(absl::ZeroDuration()) tells when
  // it is over.
  absl::Status RequestStop(absl::Duration grace = kDefaultGrace);

  // Does not block. Workers whose index is past the new size finish their task
  // first.
  absl::Status Resize(int workers);

  // The tasks that have ended since the last call, in that order, leaving out
  // those whose futures have been read or destroyed. Does not block.
  std::vector<TaskId> TakeFinished();

  // A descriptor for poll or epoll that is readable while TakeFinished has
  // something to give. The pool owns it; do not read or close it.
  absl::StatusOr<int> PollableFd() const;

  // None of these blocks.
  int size() const;
  PoolCounters counters() const;
  // By worker index; 0 where there is no process at the moment.
  std::vector<pid_t> worker_pids() const;

 protected:
  FutureHandle SubmitCall(const TaskOptions& options,
                          const internal::Call& call);
  absl::StatusOr<FutureHandle> TrySubmitCall(const TaskOptions& options,
                                             const internal::Call& call);
  internal::MapCursor StartMap(MapOptions options, bool ordered,
                               internal::MapSourceMaker make_source);
  internal::BatchedHandle MakeBatched(internal::Thunk thunk, uintptr_t function,
                                      BatchingOptions options) const;

 private:
  friend absl::StatusOr<PoolHandle> internal::StartPool(
      const Context& context, PoolOptions options, const internal::Call* setup);

  PoolHandle() = default;

  internal::Owned<internal::PoolCore> core_;
};

// A task whose first parameter is a `State&` or a `const State&` is given its
// worker's state there, and the caller's arguments after it.
template <typename State = void>
class Pool : public PoolHandle {
  template <typename Function>
  static constexpr size_t kSkip = internal::kStateParameters<State, Function>;
  template <typename Function>
  using StateFor = std::conditional_t<kSkip<Function> == 1, State, void>;
  template <typename Function>
  using FutureFor = Future<ResultOf<Function>>;

 public:
  // Submit([options,] function, arguments...) encodes the arguments and queues
  // the task. It blocks only while `max_queued` tasks wait. If the task is
  // refused, its future holds the error.
  template <internal::NotOptions Function>
  FutureFor<Function> Submit(Function function,
                             TINE_ARGUMENTS(Function, kSkip<Function>)) {
    return Submit(TaskOptions(), function, TINE_FORWARDED_ARGUMENTS);
  }
  template <typename Function>
  FutureFor<Function> Submit(const TaskOptions& options, Function function,
                             TINE_ARGUMENTS(Function, kSkip<Function>)) {
    return internal::Factory::Make<FutureFor<Function>>(SubmitCall(
        options, internal::MakeCall<internal::SendResult, StateFor<Function>>(
                     function, internal::WriterOf(TINE_FORWARDED_ARGUMENTS))));
  }

  // The same, but a full queue is kUnavailable, and any refusal is returned.
  template <internal::NotOptions Function>
  absl::StatusOr<FutureFor<Function>> TrySubmit(
      Function function, TINE_ARGUMENTS(Function, kSkip<Function>)) {
    return TrySubmit(TaskOptions(), function, TINE_FORWARDED_ARGUMENTS);
  }
  template <typename Function>
  absl::StatusOr<FutureFor<Function>> TrySubmit(
      const TaskOptions& options, Function function,
      TINE_ARGUMENTS(Function, kSkip<Function>)) {
    absl::StatusOr<FutureHandle> future = TrySubmitCall(
        options, internal::MakeCall<internal::SendResult, StateFor<Function>>(
                     function, internal::WriterOf(TINE_FORWARDED_ARGUMENTS)));
    if (!future.ok()) return future.status();
    return internal::Factory::Make<FutureFor<Function>>(*std::move(future));
  }

  // Map([options,] function, range, extras...) gives function(item, extras...)
  // for each item, in order; see map.h. The range may be endless. The results
  // own the extras, and the range if it is a temporary; any other must outlive
  // them. The extras are sent with every item, so Freeze large ones.
  template <internal::NotOptions Function, typename Range>
  auto Map(Function function, Range&& range,
           TINE_ARGUMENTS(Function, kSkip<Function> + 1)) {
    return MakeMap<true>({}, function, std::forward<Range>(range),
                         TINE_FORWARDED_ARGUMENTS);
  }
  template <typename Function, typename Range>
  auto Map(MapOptions options, Function function, Range&& range,
           TINE_ARGUMENTS(Function, kSkip<Function> + 1)) {
    return MakeMap<true>(std::move(options), function,
                         std::forward<Range>(range), TINE_FORWARDED_ARGUMENTS);
  }

  // The same, but gives each result as soon as it is there, with its index.
  template <internal::NotOptions Function, typename Range>
  auto MapUnordered(Function function, Range&& range,
                    TINE_ARGUMENTS(Function, kSkip<Function> + 1)) {
    return MakeMap<false>({}, function, std::forward<Range>(range),
                          TINE_FORWARDED_ARGUMENTS);
  }
  template <typename Function, typename Range>
  auto MapUnordered(MapOptions options, Function function, Range&& range,
                    TINE_ARGUMENTS(Function, kSkip<Function> + 1)) {
    return MakeMap<false>(std::move(options), function,
                          std::forward<Range>(range), TINE_FORWARDED_ARGUMENTS);
  }

  // The same as Map, but blocks until it has all the results, and gives them as
  // a StatusOr<std::vector>, or a Status for void. The first error in order
  // ends it, and cancels the tasks that have not started.
  template <internal::NotOptions Function, typename Range>
  auto MapAll(Function function, Range&& range,
              TINE_ARGUMENTS(Function, kSkip<Function> + 1)) {
    return internal::Collect(
        Map(function, std::forward<Range>(range), TINE_FORWARDED_ARGUMENTS));
  }
  template <typename Function, typename Range>
  auto MapAll(MapOptions options, Function function, Range&& range,
              TINE_ARGUMENTS(Function, kSkip<Function> + 1)) {
    return internal::Collect(Map(std::move(options), function,
                                 std::forward<Range>(range),
                                 TINE_FORWARDED_ARGUMENTS));
  }

  // Gathers single items into calls of `function([State&,] std::vector<Item>)`;
  // see batched.h. That returns a std::vector with a Result, a StatusOr<Result>
  // or a Status for each item, and the vector may be in a StatusOr too. Does
  // not block. If the options are wrong, every item gets that error.
  template <typename Function>
  [[nodiscard]] auto Batched(Function function, BatchingOptions options = {}) {
    using Call = internal::BatchedCall<StateFor<Function>, Function>;
    return internal::Factory::Make<
        BatchedFunction<typename Call::Item, typename Call::Result>>(
        MakeBatched(&Call::Run, Call::Callee::AddressOf(function), options));
  }

 private:
  friend struct internal::Factory;
  explicit Pool(PoolHandle handle) : PoolHandle(std::move(handle)) {}

  template <bool kOrdered, typename Function, typename Range,
            typename... Extras>
  MapResults<ResultOf<Function>, kOrdered> MakeMap(MapOptions options,
                                                   Function function,
                                                   Range&& range,
                                                   Extras&&... extras) {
    using Item =
        std::remove_cvref_t<internal::Argument<Function, kSkip<Function>>>;
    const auto no_arguments = internal::WriterOf();
    const internal::Call call =
        internal::MakeCall<internal::SendResult, StateFor<Function>>(
            function, no_arguments);
    const auto make_source = [&] {
      return std::make_unique<
          internal::RangeSource<Item, Range, internal::Stored<Extras>...>>(
          call.thunk, call.function, std::forward<Range>(range),
          std::forward<Extras>(extras)...);
    };
    return internal::Factory::Make<MapResults<ResultOf<Function>, kOrdered>>(
        StartMap(std::move(options), kOrdered, make_source));
  }
};

// Starts the workers, and does not wait for them. Unless `context.process` or
// the environment gives a thread count, they divide the CPUs among themselves.
// Their streams cannot be captured; prefix them, or send them to a file.
absl::StatusOr<Pool<>> LaunchPool(const Context& context,
                                  PoolOptions options = {});

// LaunchPool(context, options, setup, arguments...) also runs
// `setup(arguments...)` once in each worker. What it returns is that worker's
// state, and need not be sendable. Large tensors in the arguments are held once
// for all workers, copy-on-write.
//
// A worker whose setup fails or times out three times in a row is given up.
// When none is left, the pool and all its tasks fail with the cause.
template <typename Function>
absl::StatusOr<Pool<ResultOf<Function>>> LaunchPool(
    const Context& context, PoolOptions options, Function setup,
    TINE_ARGUMENTS(Function, 0)) {
  const auto arguments = internal::WriterOf(TINE_FORWARDED_ARGUMENTS);
  const internal::Call call =
      internal::MakeCall<internal::KeepResultAsState>(setup, arguments);
  absl::StatusOr<PoolHandle> handle =
      internal::StartPool(context, std::move(options), &call);
  if (!handle.ok()) return handle.status();
  return internal::Factory::Make<Pool<ResultOf<Function>>>(*std::move(handle));
}

}  // namespace tine

#endif  // TINE_LAUNCHER_POOL_POOL_H_
