// The handle of a running child.

#include "tine/launcher/process/process.h"

#include <algorithm>
#include <new>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/process/internal/process_access.h"

namespace tine {
namespace {

using internal::Child;
using internal::DeadlineAfter;
using internal::InertHandleError;
using internal::Reactor;

bool WaitForExit(Reactor::Lock& lock, const Child& child,
                 absl::Duration timeout) {
  return Reactor::Get().RunUntil(
      lock, [&] { return child.exited(); }, DeadlineAfter(timeout));
}

absl::Status StillRunning(pid_t pid, std::string_view subject,
                          absl::Duration timeout) {
  return internal::FailureStatus({.kind = Failure::Kind::kTimedOut, .pid = pid},
                                 absl::StrCat(subject, " still running after ",
                                              absl::FormatDuration(timeout)));
}

}  // namespace

ProcessHandle& ProcessHandle::operator=(ProcessHandle&& other) noexcept {
  ProcessHandle taken(std::move(other));
  std::swap(child_, taken.child_);
  pid_ = taken.pid_;
  command_ = std::move(taken.command_);
  return *this;
}

ProcessHandle::~ProcessHandle() {
  if (!child_) return;
  const internal::DeferCancellation defer;
  Stop().IgnoreError();
  // A child that lingers may be waiting for the leases in its own result.
  Reactor::Lock lock = Reactor::Acquire();
  const internal::HeldResult spent = std::exchange(child_->result(), {});
  lock.unlock();
}

bool ProcessHandle::done() const { return !child_ || exit_info().has_value(); }

std::optional<ExitInfo> ProcessHandle::exit_info() const {
  if (!child_) return std::nullopt;
  Reactor::Lock lock = Reactor::Acquire();
  WaitForExit(lock, *child_, absl::ZeroDuration());
  return child_->exit_info();
}

absl::Status ProcessHandle::Stop(absl::Duration grace) {
  if (!child_) return InertHandleError();
  Reactor::Lock lock = Reactor::Acquire();
  child_->RequestStop(grace);
  WaitForExit(lock, *child_, absl::InfiniteDuration());
  return absl::OkStatus();
}

absl::Status ProcessHandle::RequestStop(absl::Duration grace) {
  if (!child_) return InertHandleError();
  const Reactor::Lock lock = Reactor::Acquire();
  child_->RequestStop(grace);
  return Reactor::Get().StartBackgroundThread();
}

absl::Status ProcessHandle::Signal(int signal) {
  if (!child_) return InertHandleError();
  const Reactor::Lock lock = Reactor::Acquire();
  return child_->Signal(signal);
}

absl::StatusOr<int> ProcessHandle::PollableFd() const {
  if (!child_) return InertHandleError();
  const Reactor::Lock lock = Reactor::Acquire();
  return child_->exit_flag().PollableFd();
}

CapturedText ProcessHandle::captured_output() const {
  if (!child_) return {};
  const Reactor::Lock lock = Reactor::Acquire();
  return {std::string(child_->output().text()), child_->output().dropped()};
}

CapturedText ProcessHandle::captured_error() const {
  if (!child_) return {};
  const Reactor::Lock lock = Reactor::Acquire();
  return {std::string(child_->error_output().text()),
          child_->error_output().dropped()};
}

absl::Status ProcessHandle::Finish(absl::Duration timeout,
                                   const internal::ValueReader* read) try {
  if (!child_) return InertHandleError();
  Reactor::Lock lock = Reactor::Acquire();
  if (!WaitForExit(lock, *child_, timeout)) {
    return StillRunning(pid_, absl::StrCat("Process ", pid_, " is"), timeout);
  }
  if (!command_.empty()) {
    if (child_->exit_info().value().exit_code == 0) return absl::OkStatus();
    return child_->DeathStatus(
        absl::StrCat("The command ", internal::Printable(command_),
                     ", process"),
        "");
  }
  if (!child_->result().has_value()) {
    return child_->DeathStatus("Process", " before it returned");
  }
  const internal::HeldResult::Shared result = child_->result().Take();
  lock.unlock();
  return internal::HeldResult::Decode(result, read);
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<size_t> WaitAny(absl::Span<const ProcessHandle* const> processes,
                               absl::Duration timeout) {
  return internal::WaitForAnyProcess(
      processes.size(), [&](size_t i) { return processes[i]; }, timeout);
}

absl::StatusOr<size_t> internal::WaitForAnyProcess(
    size_t count, absl::FunctionRef<const ProcessHandle*(size_t)> process_at,
    absl::Duration timeout) try {
  if (count == 0) {
    return absl::InvalidArgumentError("WaitAny needs at least one process");
  }
  for (size_t i = 0; i < count; ++i) {
    const ProcessHandle* process = process_at(i);
    if (process == nullptr || !ProcessAccess::child(*process)) {
      return InertHandleError();
    }
  }
  size_t index = 0;
  const auto any_exited = [&] {
    for (index = 0; index < count; ++index) {
      if (ProcessAccess::child(*process_at(index))->exited()) return true;
    }
    return false;
  };
  Reactor::Lock lock = Reactor::Acquire();
  if (Reactor::Get().RunUntil(lock, any_exited, DeadlineAfter(timeout))) {
    return index;
  }
  return StillRunning(0, "All of the processes are", timeout);
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine
