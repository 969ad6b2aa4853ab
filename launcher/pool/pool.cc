#include "tine/launcher/pool/pool.h"

#include <algorithm>
#include <new>

#include "absl/strings/str_cat.h"
#include "tine/core/os/cpus.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/internal/trace/pool_trace.h"
#include "tine/launcher/pool/internal/parent/map/map_state.h"
#include "tine/launcher/pool/internal/parent/pool_core.h"
#include "tine/launcher/pool/internal/submitter.h"
#include "tine/launcher/process/internal/parent/fork_server_client.h"
#include "tine/launcher/process/internal/parent/start.h"

namespace tine {
namespace {

using internal::DeadlineAfter;
using internal::InertHandleError;
using internal::PoolCore;
using internal::Reactor;
using internal::WorkerPlan;

absl::Status CheckSize(int workers) try {
  if (workers >= 1 && workers <= kMaxWorkers) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "A pool has from 1 to ", kMaxWorkers, " workers, not ", workers));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::Status CheckOptions(const Context& context, const PoolOptions& options) {
  TINE_RETURN_IF_ERROR(CheckSize(options.workers));
  if (options.max_tasks_per_worker < 0 || options.retries < 0 ||
      std::ranges::any_of(options.gpus, [](int gpu) { return gpu < 0; })) {
    return absl::InvalidArgumentError(
        "`max_tasks_per_worker`, `retries` and `gpus` cannot be negative");
  }
  if (std::min(options.task_timeout, options.setup_timeout) <=
      absl::ZeroDuration()) {
    return absl::InvalidArgumentError(
        "`setup_timeout` and `task_timeout` must be positive; leave them out "
        "for no timeout");
  }
  const ProcessOptions& process = context.process;
  for (const Stdio* stdio : {&process.standard_input, &process.standard_output,
                             &process.standard_error}) {
    if (stdio->kind == Stdio::Kind::kPipe ||
        stdio->kind == Stdio::Kind::kCapture ||
        stdio->kind == Stdio::Kind::kCaptureTail) {
      return absl::InvalidArgumentError(
          "A pool cannot capture its workers' streams. Use Stdio::File or "
          "Stdio::Prefixed");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<WorkerPlan> MakeWorkerPlan(Context context,
                                          const PoolOptions& options,
                                          const internal::Call* setup) {
  context.process.uses_cuda |= !options.gpus.empty();
  WorkerPlan worker_plan{.server = context.fork_server};
  TINE_ASSIGN_OR_RETURN(
      worker_plan.launch,
      internal::MakePlan(
          context, {.default_threads =
                        std::max(AvailableCpuCount() / options.workers, 1)}));
  if (setup != nullptr) {
    TINE_ASSIGN_OR_RETURN(
        worker_plan.setup,
        internal::EncodeCall(*setup, internal::Destination::kManyReaders));
  }
  if (context.start_method != StartMethod::kFork) return worker_plan;

  if (worker_plan.setup) {
    TINE_RETURN_IF_ERROR(
        internal::CheckForkSuits(worker_plan.launch, *worker_plan.setup));
  }

  // Replacements come from this template, and never from a parent that has
  // since started threads or CUDA.
  const Context once{StartMethod::kFork,
                     {.uses_cuda = context.process.uses_cuda,
                      .name = "tine-template",
                      .fork_safe_threads = context.process.fork_safe_threads}};
  TINE_ASSIGN_OR_RETURN(internal::LaunchPlan plan,
                        internal::MakePlan(once, {.inherited = true}));
  TINE_ASSIGN_OR_RETURN(worker_plan.server,
                        internal::StartForkServer(std::move(plan), std::nullopt,
                                                  options.setup_timeout));
  TINE_ASSIGN_OR_RETURN(worker_plan.launch.server,
                        worker_plan.server->server());
  worker_plan.launch.method = StartMethod::kForkServer;
  return worker_plan;
}

absl::StatusOr<std::shared_ptr<internal::PoolTrace>> StartTrace() {
  const Reactor::Lock lock = Reactor::Acquire();
  return internal::PoolTrace::FromEnvironment();
}

// Takes the reactor's lock and handles what has happened, without waiting for
// more.
Reactor::Lock LockAndHandleEvents() {
  Reactor::Lock lock = Reactor::Acquire();
  Reactor::Get().RunUntil(lock, [] { return false; }, internal::Clock::now());
  return lock;
}

absl::Status StillWaiting(std::string_view what, absl::Duration timeout) try {
  return internal::FailureStatus(
      {.kind = Failure::Kind::kTimedOut},
      absl::StrCat("The pool is still ", what, " after ",
                   absl::FormatDuration(timeout)));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::Status WaitUntilEnded(Reactor::Lock lock, PoolCore& core,
                            absl::Duration timeout) {
  const bool in_callback = internal::InTaskCallback();
  if (!Reactor::Get().RunUntil(
          lock, [&] { return core.ended(in_callback); },
          DeadlineAfter(timeout))) {
    return StillWaiting("closing", timeout);
  }
  absl::Status failure = core.start_failure();
  const WorkerPlan spent = core.TakeWorkerPlan();
  lock.unlock();
  return failure;
}

}  // namespace

absl::StatusOr<PoolHandle> internal::StartPool(const Context& context,
                                               PoolOptions options,
                                               const Call* setup) try {
  if (options.workers == 0) {
    options.workers = options.gpus.empty()
                          ? AvailableCpuCount()
                          : static_cast<int>(options.gpus.size());
  }
  TINE_RETURN_IF_ERROR(CheckOptions(context, options));
  TINE_ASSIGN_OR_RETURN(WorkerPlan worker_plan,
                        MakeWorkerPlan(context, options, setup));
  TINE_ASSIGN_OR_RETURN(worker_plan.trace, StartTrace());
  // The caller may never wait on the reactor, and a worker may die at any time.
  Reactor::Lock lock = Reactor::Acquire();
  absl::Status watched = Reactor::Get().StartBackgroundThread();
  if (options.on_worker_exit) watched.Update(StartCallbackThread());
  lock.unlock();
  TINE_RETURN_IF_ERROR(watched);
  PoolHandle pool;
  pool.core_ = Owned<PoolCore>(
      std::make_shared<PoolCore>(std::move(options), std::move(worker_plan)));
  TINE_RETURN_IF_ERROR(pool.Resize(pool.core_->options().workers));
  return pool;
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<Pool<>> LaunchPool(const Context& context, PoolOptions options) {
  TINE_ASSIGN_OR_RETURN(
      PoolHandle pool,
      internal::StartPool(context, std::move(options), nullptr));
  return internal::Factory::Make<Pool<>>(std::move(pool));
}

PoolHandle& PoolHandle::operator=(PoolHandle&& other) noexcept {
  PoolHandle taken(std::move(other));
  std::swap(core_, taken.core_);
  return *this;
}

PoolHandle::~PoolHandle() {
  const internal::DeferCancellation defer;
  if (core_) Stop().IgnoreError();
}

absl::Status PoolHandle::WaitUntilReady(absl::Duration timeout) const {
  if (!core_) return InertHandleError();
  Reactor::Lock lock = LockAndHandleEvents();
  if (!Reactor::Get().RunUntil(
          lock, [&] { return core_->all_started(); }, DeadlineAfter(timeout))) {
    return StillWaiting("starting", timeout);
  }
  return core_->start_failure();
}

absl::Status PoolHandle::Close(absl::Duration timeout) {
  if (!core_) return InertHandleError();
  Reactor::Lock lock = Reactor::Acquire();
  core_->RequestClose();
  Reactor::Get().Notify();
  return WaitUntilEnded(std::move(lock), *core_, timeout);
}

absl::Status PoolHandle::Stop(absl::Duration grace) {
  TINE_RETURN_IF_ERROR(RequestStop(grace));
  WaitUntilEnded(Reactor::Acquire(), *core_, absl::InfiniteDuration())
      .IgnoreError();
  return absl::OkStatus();
}

absl::Status PoolHandle::RequestStop(absl::Duration grace) {
  if (!core_) return InertHandleError();
  const Reactor::Lock lock = LockAndHandleEvents();
  core_->RequestStop(grace);
  Reactor::Get().Notify();
  return absl::OkStatus();
}

absl::Status PoolHandle::Resize(int workers) {
  if (!core_) return InertHandleError();
  TINE_RETURN_IF_ERROR(CheckSize(workers));
  const Reactor::Lock lock = Reactor::Acquire();
  TINE_RETURN_IF_ERROR(core_->CheckOpen());
  absl::Status resized = core_->Resize(workers);
  Reactor::Get().Notify();
  return resized;
}

std::vector<TaskId> PoolHandle::TakeFinished() {
  std::vector<TaskId> ids;
  if (!core_) return ids;
  const Reactor::Lock lock = LockAndHandleEvents();
  // With no memory for the ids, the tasks stay for the next call.
  const auto& tasks = core_->finished()->tasks;
  if (!internal::CatchOutOfMemory([&] { ids.reserve(tasks.size()); }).ok()) {
    return ids;
  }
  while (!tasks.empty()) {
    ids.push_back(tasks.front()->id);
    tasks.front()->StopReporting();
  }
  return ids;
}

absl::StatusOr<int> PoolHandle::PollableFd() const {
  if (!core_) return InertHandleError();
  const Reactor::Lock lock = Reactor::Acquire();
  return core_->finished()->flag.PollableFd();
}

int PoolHandle::size() const {
  if (!core_) return 0;
  const Reactor::Lock lock = Reactor::Acquire();
  return core_->size();
}

PoolCounters PoolHandle::counters() const {
  if (!core_) return {};
  const Reactor::Lock lock = LockAndHandleEvents();
  return core_->counters();
}

std::vector<pid_t> PoolHandle::worker_pids() const {
  if (!core_) return {};
  const Reactor::Lock lock = LockAndHandleEvents();
  return core_->worker_pids();
}

FutureHandle PoolHandle::SubmitCall(const TaskOptions& options,
                                    const internal::Call& call) {
  return internal::Submitter(core_.get()).Submit(options, call);
}

absl::StatusOr<FutureHandle> PoolHandle::TrySubmitCall(
    const TaskOptions& options, const internal::Call& call) {
  return internal::Submitter(core_.get()).TrySubmit(options, call);
}

internal::MapCursor PoolHandle::StartMap(MapOptions options, bool ordered,
                                         internal::MapSourceMaker make_source) {
  if (!core_) return internal::MapCursor(InertHandleError());
  return internal::MapCursor(internal::CatchOutOfMemory(
      [&]() -> absl::StatusOr<std::shared_ptr<internal::MapState>> {
        return std::make_shared<internal::MapState>(core_.shared(), nullptr,
                                                    std::move(options), ordered,
                                                    make_source());
      }));
}

internal::BatchedHandle PoolHandle::MakeBatched(internal::Thunk thunk,
                                                uintptr_t function,
                                                BatchingOptions options) const {
  if (!core_) return {nullptr, nullptr};
  const auto no_arguments = internal::WriterOf();
  std::shared_ptr<internal::Batcher> batcher;
  internal::CatchOutOfMemory([&] {
    batcher = std::make_shared<internal::Batcher>(
        internal::Call{thunk, function, no_arguments}, options,
        core_->options());
  }).IgnoreError();
  return {core_.shared(), std::move(batcher)};
}

}  // namespace tine
