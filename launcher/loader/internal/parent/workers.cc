#include "tine/launcher/loader/internal/parent/workers.h"

#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tine/core/memory/internal/allowance.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/loader/internal/child/worker_main.h"
#include "tine/launcher/loader/internal/controls.h"
#include "tine/launcher/loader/internal/packed_value.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/internal/call/call.h"
#include "tine/serialization/internal/message.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {
namespace {

// These two reach the untyped calls, which spare compiling a task for each
// type of batch.
class UntypedPool : public PoolHandle {
 public:
  explicit UntypedPool(PoolHandle pool) : PoolHandle(std::move(pool)) {}
  using PoolHandle::SubmitCall;
};

class UntypedFuture : public FutureHandle {
 public:
  explicit UntypedFuture(FutureHandle task) : FutureHandle(std::move(task)) {}
  using FutureHandle::Finish;
};

class PoolWorkers final : public Workers {
 public:
  PoolWorkers(PoolHandle pool, Controls controls, const LoaderOptions& options)
      : pool_(std::move(pool)),
        controls_(std::move(controls)),
        options_(options) {}

  void Submit(PendingBatch& pending) override {
    pending.request.ticket = ++tickets_;
    pending.future.reset();
    CatchOutOfMemory([&] {
      pending.future = pool_.SubmitCall(
          {.worker = pending.worker},
          {&MakeBatch, reinterpret_cast<uintptr_t>(&MakeBatch),
           [&](Encoder& out) { Encode(out, pending.request); }});
    }).IgnoreError();
  }

  bool Withdraw(const PendingBatch& pending) override {
    return controls_.Withdraw(pending.request.ticket);
  }

  bool Await(const PendingBatch& pending, absl::Duration timeout) override {
    if (!pending.future) return true;
    const FutureHandle* future = &*pending.future;
    const auto wait = [&] { return WaitAny({future}, timeout); };
    return (timeout > absl::ZeroDuration() && CatchOutOfMemory(wait).ok()) ||
           future->done();
  }

  absl::Status Collect(PendingBatch& pending, ValueReader read) override {
    if (!pending.future) return OutOfMemoryError();
    return UntypedFuture(*std::move(pending.future))
        .Finish(absl::InfiniteDuration(), &read);
  }

  void Abandon(uint64_t run) override { controls_.Abandon(run); }

  // A buffer that fell out of this process's cache would have to be mapped,
  // faulted in and pinned again for every batch.
  void KeepBuffersFor(size_t batch_bytes) override {
    const size_t needed =
        WorkerBufferBytes(batch_bytes, options_.prefetch) * options_.workers;
    if (needed > allowance_.amounts().bytes) allowance_.Set({.bytes = needed});
  }

  bool broken() const override {
    const absl::Status status = CatchOutOfMemory(
        [&] { return pool_.WaitUntilReady(absl::ZeroDuration()); });
    // A worker that was given up may have timed out too, so the code and the
    // kind of failure would not tell.
    return !status.ok() && status != OutOfMemoryError() &&
           !status.message().starts_with("The pool is still");
  }

  std::vector<pid_t> pids() const override { return pool_.worker_pids(); }

 private:
  UntypedPool pool_;
  Controls controls_;
  LoaderOptions options_;
  uint64_t tickets_ = 0;
  Allowance allowance_;
};

class Caller final : public Workers {
 public:
  explicit Caller(std::unique_ptr<Source> source)
      : maker_(std::move(source), /*kept_batches=*/0) {}

  absl::Status Collect(PendingBatch& pending, ValueReader read) override {
    TINE_ASSIGN_OR_RETURN(
        const Message reply,
        EncodeMessage(Destination::kThisProcess, [&](Encoder& out) {
          maker_.Make(pending.request, [] { return false; }, out);
        }));
    return DecodeMessage(reply, read);
  }

 private:
  BatchMaker maker_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Workers>> Workers::Start(
    const Context& context, const LoaderOptions& options,
    const Source& source) {
  TINE_ASSIGN_OR_RETURN(Controls controls, Controls::Make());
  const auto write_arguments = [&](Encoder& out) {
    // The encoder of a large message calls this again, to measure it.
    if (!out.runs_hooks()) return;
    // Packed here, so that its bytes are freed before the pool forks.
    absl::StatusOr<PackedValue> dataset =
        PackedValue::Pack([&](Encoder& in) { source.WriteDataset(in); });
    if (!dataset.ok()) return out.Fail(dataset.status());
    Encode(out, std::tuple(controls, options.prefetch, *std::move(dataset)));
  };
  const Call setup{&SetUpLoaderWorker,
                   reinterpret_cast<uintptr_t>(source.reader()),
                   write_arguments};
  TINE_ASSIGN_OR_RETURN(PoolHandle pool,
                        StartPool(context,
                                  {.workers = options.workers,
                                   .retries = options.retries,
                                   .task_timeout = options.timeout,
                                   .setup_timeout = options.timeout},
                                  &setup));
  TINE_RETURN_IF_ERROR(pool.WaitUntilReady(options.timeout));
  return std::make_shared<PoolWorkers>(std::move(pool), std::move(controls),
                                       options);
}

std::shared_ptr<Workers> Workers::InCaller(std::unique_ptr<Source> source) {
  return std::make_shared<Caller>(std::move(source));
}

}  // namespace tine::internal
