#include "tine/launcher/process/internal/parent/child.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <new>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/memory/internal/lease_import.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/witness.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/process/internal/child/stack_report.h"
#include "tine/launcher/process/internal/parent/crash_text.h"
#include "tine/launcher/process/internal/parent/oom_kills.h"
#include "tine/launcher/process/internal/protocol.h"
#include "tine/serialization/internal/typed_message.h"

namespace tine::internal {
namespace {

// The same on every architecture, and missing from older headers.
constexpr int kPidfdSendSignalCall = 424;

// SIGKILL does not end a process that is frozen or waits for a dead mount, and
// a debugger can hide its exit. A killed process runs no more of its own code,
// so nothing need wait for it for longer than this.
constexpr absl::Duration kLongestDeath = absl::Seconds(10);

constexpr size_t kMostCrashText = 16 << 10;

// How long a child has to report the stack where it is stuck.
constexpr absl::Duration kLongestStackReport = absl::Seconds(2);

}  // namespace

Child::Child()
    : connection_({.on_frame =
                       [this](Frame& frame) {
                         const auto alive = shared_from_this();
                         OnFrame(frame);
                       },
                   .on_end =
                       [this](absl::Status status) {
                         status.ok() ? OnHangUp() : Abort(std::move(status));
                       }}) {}

absl::StatusOr<Surroundings> Child::Prepare(const LaunchPlan& plan) {
  Reactor::AssertHeld();
  TINE_RETURN_IF_ERROR(Reactor::Get().Open());
  TINE_ASSIGN_OR_RETURN(lifeline_, Descriptor::MakePipe());
  Surroundings surroundings = plan.surroundings;
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (!NeedsOwnPipe(plan.streams[stream])) continue;
    TINE_ASSIGN_OR_RETURN(DescriptorPtr end, OpenStream(plan, stream));
    surroundings.descriptors.emplace_back(stream, std::move(end));
  }
  reports_stack_ = surroundings.stack_traces;
  oom_kills_at_start_ = OomKills::Get().CountAtStart();
  return surroundings;
}

absl::StatusOr<DescriptorPtr> Child::OpenStream(const LaunchPlan& plan,
                                                int stream) {
  const Stdio& stdio = plan.streams[stream];
  if (stdio.kind == Stdio::Kind::kPipe) {
    // The child's descendants hold the pipe until its exit is noticed.
    TINE_RETURN_IF_ERROR(Reactor::Get().StartBackgroundThread());
    TINE_ASSIGN_OR_RETURN(const DescriptorPair ends, Descriptor::MakePipe());
    const int own = stream == STDIN_FILENO ? 1 : 0;
    pipes_.value().ends[stream] = ends[own];
    return ends[1 - own];
  }
  std::string label = Printable(stdio.prefix);
  if (plan.index) {
    absl::StrAppend(&label, label.empty() ? "" : " ", *plan.index);
  }
  return (stream == STDOUT_FILENO ? output_ : error_output_)
      .Start({.limit = stdio.limit,
              .keeps_tail = stdio.kind == Stdio::Kind::kCaptureTail,
              .lines = plan.line_writers[stream],
              .prefix = label.empty() ? "" : "[" + label + "] "});
}

absl::Status Child::SendStart(const Surroundings& surroundings,
                              const Message& call) {
  TINE_ASSIGN_OR_RETURN(const Message encoded, ToMessage(surroundings));
  TINE_RETURN_IF_ERROR(Send(FrameType::kSurroundings, 0, encoded));
  return Send(FrameType::kCall, 0, call);
}

absl::Status Child::Send(Packet packet) {
  Reactor::AssertHeld();
  return connection_.Send(std::move(packet));
}

absl::Status Child::Send(FrameType type, uint64_t id, const Message& message) {
  TINE_ASSIGN_OR_RETURN(Packet packet, Packet::Make(type, id, message));
  return Send(std::move(packet));
}

void Child::SetPid(pid_t pid, DescriptorPtr pidfd) {
  Reactor::AssertHeld();
  pid_ = pid;
  pidfd_ = std::move(pidfd);
}

absl::Status Child::Signal(int signal) try {
  Reactor::AssertHeld();
  if (exited() || pid_ == 0) return absl::OkStatus();
  if (signal == SIGKILL) {
    oom_kills_at_start_.reset();
    ReportExitAfter(kLongestDeath, {.signal = SIGKILL});
  }
  CheckWitness();
  // A pidfd cannot hit a stranger that got the pid after another reaped it.
  if (pidfd_ &&
      syscall(kPidfdSendSignalCall, pidfd_->get(), signal, nullptr, 0) == 0) {
    return absl::OkStatus();
  }
  if ((pidfd_ && errno == ESRCH) || kill(pid_, signal) == 0 || errno == ESRCH) {
    return absl::OkStatus();
  }
  const int error = errno;
  // The lifeline kills with the rights that the child had at its start.
  if (signal == SIGKILL) lifeline_ = {};
  return ErrnoError(error, absl::StrCat("signal process ", pid_));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

void Child::RequestStop(absl::Duration grace) {
  Reactor::AssertHeld();
  if (exited()) return;
  if (grace <= absl::ZeroDuration()) return Signal(SIGKILL).IgnoreError();
  Signal(SIGTERM).IgnoreError();
  // A stopped process would never act on the SIGTERM.
  Signal(SIGCONT).IgnoreError();
  KeepRunning();
  if (const Deadline when = DeadlineAfter(grace); when < kill_timer_.when()) {
    kill_timer_.Set(when, [this] { Signal(SIGKILL).IgnoreError(); });
  }
}

void Child::KeepRunning() {
  Reactor::AssertHeld();
  if (exited()) return;
  continue_timer_.Set(DeadlineAfter(kContinueInterval), [this] {
    if (pid_ != 0) Signal(SIGCONT).IgnoreError();
    KeepRunning();
  });
}

void Child::Abort(absl::Status cause) {
  Reactor::AssertHeld();
  abort_cause_.Update(std::move(cause));
  Signal(SIGKILL).IgnoreError();
}

void Child::AbortWithStack(absl::Status cause) {
  Reactor::AssertHeld();
  if (!reports_stack_ || pid_ == 0) return Abort(std::move(cause));
  abort_cause_.Update(std::move(cause));
  oom_kills_at_start_.reset();
  Signal(StackRequestSignal()).IgnoreError();
  Signal(SIGCONT).IgnoreError();
  kill_timer_.Set(
      std::min(kill_timer_.when(), DeadlineAfter(kLongestStackReport)),
      [this] { Signal(SIGKILL).IgnoreError(); });
}

void Child::OnFrame(Frame& frame) {
  if (frame.type == FrameType::kResult) {
    result_.Set(std::move(frame.message));
  } else if (frame.type == FrameType::kError) {
    result_.Set(ErrorFromMessage(frame.message));
  } else if (frame.type == FrameType::kCrashText) {
    if (frame.message.ok() && crash_text_.size() < kMostCrashText) {
      CatchOutOfMemory([&] {
        crash_text_.append(frame.message->body, 0, kMostCrashText);
      }).IgnoreError();
    }
  } else if (frame.type == FrameType::kLingering) {
    OnLingering(frame.message);
  } else if (listener_.on_frame) {
    listener_.on_frame(frame);
  }
}

void Child::OnLingering(const absl::StatusOr<Message>& report) {
  const absl::StatusOr<LingerReport> fields = FromMessage<LingerReport>(report);
  ExitInfo exit;
  if (fields.ok()) {
    std::tie(exit.exit_code, exit.cpu_time, exit.peak_memory_bytes) = *fields;
  }
  // By a timer, since ReportExit closes the connection that is calling this.
  ReportExitAfter(absl::ZeroDuration(), exit);
}

void Child::ReportExitAfter(absl::Duration wait, const ExitInfo& exit) {
  const Deadline when = DeadlineAfter(wait);
  if (when >= report_timer_.when()) return;
  exit_to_report_ = exit;
  report_timer_.Set(when, [this] {
    // The child must be reaped when it really exits, even if no caller waits.
    Reactor::Get().StartBackgroundThread().IgnoreError();
    ReportExit(exit_to_report_);
  });
}

void Child::Finish(const ExitInfo& exit) {
  Reactor::AssertHeld();
  if (std::exchange(finished_, true)) return;
  const std::shared_ptr<Child> alive = std::move(self_);
  // Closing the lifeline kills what is left of the child's process group.
  lifeline_ = {};
  if (!exited()) connection_.Drain();
  pidfd_ = nullptr;
  OnFinish();
  if (!exited()) ReportExit(exit);
}

void Child::ReportExit(const ExitInfo& exit) {
  exit_.emplace(exit).out_of_memory =
      exit.signal == SIGKILL && oom_kills_at_start_ &&
      OomKills::Get().ExplainsDeath(*oom_kills_at_start_);
  connection_.Close();
  output_.Finish();
  error_output_.Finish();
  kill_timer_.Cancel();
  continue_timer_.Cancel();
  report_timer_.Cancel();
  if (pid_ != 0) {
    CatchOutOfMemory([this] { ForgetBuffersOf(pid_); }).IgnoreError();
  }
  exit_flag_.Set(true);
  Listener listener = std::exchange(listener_, {});
  if (listener.on_exit) listener.on_exit();
}

absl::Status Child::DeathStatus(std::string_view who,
                                std::string_view when) const try {
  if (!abort_cause_.ok()) {
    const std::optional<Failure> failure = FailureOf(abort_cause_);
    if (!failure || crash_text_.empty()) return abort_cause_;
    return FailureStatus(*failure, absl::StrCat(abort_cause_.message(),
                                                FormatCrashText(crash_text_)));
  }
  const ExitInfo exit = exit_.value_or(ExitInfo());
  return FailureStatus(
      {.pid = pid_, .exit_code = exit.exit_code, .signal = exit.signal},
      absl::StrCat(
          who, " ", pid_, " ", DescribeExit(exit), when,
          exit.out_of_memory
              ? ". Its cgroup's count of out-of-memory kills rose; use "
                "fewer processes, or raise the job's memory limit"
              : "",
          FormatCrashText(crash_text_)));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal
