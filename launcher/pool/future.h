// The result of a task that was submitted to a pool.
//
// Everything here is thread-safe, except moving or destroying a future that is
// in use. A future may outlive its pool, and dropping it does not cancel.

#ifndef TINE_LAUNCHER_POOL_FUTURE_H_
#define TINE_LAUNCHER_POOL_FUTURE_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine {
namespace internal {
struct Task;
// Decodes a finished task's result with the reader, which is null for void.
using ResultSource = absl::FunctionRef<absl::Status(const ValueReader*)>;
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
  absl::Status CallWhenDone(
      absl::AnyInvocable<void(internal::ResultSource)> callback);

 private:
  friend class PoolHandle;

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
  //   kAborted: its worker died.
  //   kDeadlineExceeded: it ran past its timeout; or, if done() is false,
  //     `timeout` passed and the task goes on.
  //   kCancelled: it was cancelled, or its pool was stopped.
  // FailureOf tells these from a function that returned the same codes.
  internal::Outcome<T> Get(
      absl::Duration timeout = absl::InfiniteDuration()) const {
    return internal::TakeOutcome<T>([&](const internal::ValueReader* read) {
      return Finish(timeout, read);
    });
  }

  // Calls `callback` with the result once the task has ended, even if this
  // future is gone by then. Callbacks run one at a time on a thread of their
  // own, with no lock held. They may submit and wait, and must not throw.
  absl::Status OnDone(absl::AnyInvocable<void(internal::Outcome<T>)> callback) {
    return CallWhenDone(
        [callback = std::move(callback)](internal::ResultSource take) mutable {
          callback(internal::TakeOutcome<T>(take));
        });
  }

 private:
  friend struct internal::Factory;
  explicit Future(FutureHandle handle) : FutureHandle(std::move(handle)) {}
};

}  // namespace tine

#endif  // TINE_LAUNCHER_POOL_FUTURE_H_
