#include "tine/launcher/loader/internal/parent/workers.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tine/core/memory/idle_memory.h"
#include "tine/core/memory/internal/lease_import.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/loader/internal/child/worker_main.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/failure.h"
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
  PoolWorkers(PoolHandle pool, Tensor abandoned, const LoaderOptions& options)
      : pool_(std::move(pool)),
        abandoned_(std::move(abandoned)),
        options_(options) {}
  ~PoolWorkers() override { ChangeImportAllowance(allowance_, 0); }

  void Submit(PendingBatch& pending) override {
    pending.future =
        pool_.SubmitCall({.worker = pending.worker},
                         {&MakeBatch, reinterpret_cast<uintptr_t>(&MakeBatch),
                          [&](Encoder& out) { Encode(out, pending.request); }});
  }

  absl::Status Collect(PendingBatch pending, ValueReader read) override {
    return UntypedFuture(std::move(pending.future).value())
        .Finish(absl::InfiniteDuration(), &read);
  }

  void Abandon(uint64_t run) override {
    AbandonedRunSlot(abandoned_, run) = run;
  }

  // A buffer that fell out of this process's cache would have to be mapped,
  // faulted in and pinned again for every batch.
  void KeepBuffersFor(size_t batch_bytes) override {
    const size_t needed =
        WorkerBufferBytes(batch_bytes, options_.prefetch) * options_.workers;
    if (needed > allowance_ && IdleMemoryLimit() == kDefaultIdleMemoryLimit) {
      ChangeImportAllowance(std::exchange(allowance_, needed), needed);
    }
  }

  bool broken() const override {
    const absl::Status status = pool_.WaitUntilReady(absl::ZeroDuration());
    return !status.ok() && FailureOf(status).value_or(Failure()).kind !=
                               Failure::Kind::kTimedOut;
  }

  std::vector<pid_t> pids() const override { return pool_.worker_pids(); }

 private:
  UntypedPool pool_;
  Tensor abandoned_;
  LoaderOptions options_;
  size_t allowance_ = 0;
};

class Caller final : public Workers {
 public:
  explicit Caller(std::unique_ptr<Source> source)
      : maker_(std::move(source), /*kept_batches=*/0) {}

  absl::Status Collect(PendingBatch pending, ValueReader read) override {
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
  TINE_ASSIGN_OR_RETURN(
      Tensor abandoned,
      Tensor::Zeros({kAbandonedRuns},
                    {.dtype = DType::kUInt64, .shared = true}));
  const auto write_arguments = [&](Encoder& out) {
    out.BeginList(3);
    Encode(out, abandoned);
    Encode(out, options.prefetch);
    source.WriteDataset(out);
    out.EndList();
  };
  const Call setup{&SetUpLoaderWorker,
                   reinterpret_cast<uintptr_t>(source.reader()),
                   write_arguments};
  TINE_ASSIGN_OR_RETURN(PoolHandle pool,
                        StartPool(context,
                                  {.workers = options.workers,
                                   .retries = options.retries,
                                   .task_timeout = options.timeout},
                                  &setup));
  TINE_RETURN_IF_ERROR(pool.WaitUntilReady(options.timeout));
  return std::make_shared<PoolWorkers>(std::move(pool), std::move(abandoned),
                                       options);
}

std::shared_ptr<Workers> Workers::InCaller(std::unique_ptr<Source> source) {
  return std::make_shared<Caller>(std::move(source));
}

}  // namespace tine::internal
