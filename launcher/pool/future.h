// The result of a task that was submitted to a pool.
//
// Everything here is thread-safe, except moving or destroying a future that is
// in use. A future may outlive its pool, and dropping it does not cancel.

#ifndef TINE_LAUNCHER_POOL_FUTURE_H_
#define TINE_LAUNCHER_POOL_FUTURE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine {

class FutureHandle;

namespace internal {
struct Task;
class Submitter;
absl::StatusOr<size_t> WaitForAnyFuture(
    size_t count, absl::FunctionRef<const FutureHandle*(size_t)> future_at,
    absl::Duration timeout);
// Decodes a finished task's result with the reader, which is null for void.
using ResultSource = absl::FunctionRef<absl::Status(const ValueReader*)>;
using TaskCallback = absl::AnyInvocable<void(ResultSource)>;
}  // namespace internal

// Counts from 1 in each pool.
using TaskId = uint64_t;

// What every Future<T> can do, whatever its T.
class FutureHandle {
 public:
  FutureHandle(FutureHandle&& other) noexcept = default;
  FutureHandle& operator=(FutureHandle&& other) noexcept;
  ~FutureHandle();

  // 0 if the task was refused; Get says why.
  TaskId id() const { return id_; }

  // Whether Get will not block.
  bool done() const;

  // Ends the task with kCancelled, and returns true, unless it had ended. If it
  // is running, its worker is killed and replaced. Does not block.
  bool Cancel();

 protected:
  absl::Status Finish(absl::Duration timeout,
                      const internal::ValueReader* read) const;
  // It calls `make` itself, so as to catch a failed allocation.
  absl::Status CallWhenDone(absl::FunctionRef<internal::TaskCallback()> make);

 private:
  friend class internal::Submitter;
  friend absl::StatusOr<size_t> internal::WaitForAnyFuture(
      size_t count, absl::FunctionRef<const FutureHandle*(size_t)> future_at,
      absl::Duration timeout);

  explicit FutureHandle(std::shared_ptr<internal::Task> task);

  internal::Owned<internal::Task> task_;
  TaskId id_ = 0;
};

template <typename T>
class Future : public FutureHandle {
 public:
  // Blocks until the task has ended, and gives its result: a StatusOr<T>, or a
  // Status for void. It may be called again, unless the result holds an Fd or a
  // channel's end; large tensors then share memory with the first call's.
  // Besides the function's own error:
  //   kUnknown: it threw.
  //   kResourceExhausted: this process or the worker ran out of memory.
  //   kAborted: its worker died.
  //   kDeadlineExceeded: it ran past its timeout; or, if done() is false,
  //     `timeout` passed and the task goes on.
  //   kCancelled: it was cancelled, or its pool was stopped.
  // FailureOf tells these from a function that returned the same codes.
  Outcome<T> Get(absl::Duration timeout = absl::InfiniteDuration()) const {
    return internal::TakeOutcome<T>([&](const internal::ValueReader* read) {
      return Finish(timeout, read);
    });
  }

  // Calls `callback` with the result once the task has ended, even if this
  // future is gone by then. Callbacks run one at a time on a thread of their
  // own, with no lock held. They may submit and wait, and must not throw.
  absl::Status OnDone(absl::AnyInvocable<void(Outcome<T>)> callback) {
    return CallWhenDone([&] {
      return [callback =
                  std::move(callback)](internal::ResultSource take) mutable {
        callback(internal::TakeOutcome<T>(take));
      };
    });
  }

 private:
  friend struct internal::Factory;
  explicit Future(FutureHandle handle) : FutureHandle(std::move(handle)) {}
};

// Blocks until one of `futures` is done, and gives the first such index; or
// kDeadlineExceeded. They may be of different pools and types. With many
// futures, a pool's PollableFd and TakeFinished scale better.
template <typename = void>  // So that WaitAny({}) means the one for processes.
absl::StatusOr<size_t> WaitAny(
    absl::Span<const FutureHandle* const> futures,
    absl::Duration timeout = absl::InfiniteDuration()) {
  return internal::WaitForAnyFuture(
      futures.size(), [&](size_t i) { return futures[i]; }, timeout);
}

template <typename T>
absl::StatusOr<size_t> WaitAny(
    const std::vector<Future<T>>& futures,
    absl::Duration timeout = absl::InfiniteDuration()) {
  return internal::WaitForAnyFuture(
      futures.size(), [&](size_t i) { return &futures[i]; }, timeout);
}

}  // namespace tine

#endif  // TINE_LAUNCHER_POOL_FUTURE_H_
