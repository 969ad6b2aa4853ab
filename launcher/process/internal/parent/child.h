// A child, as its parent sees it. Subclasses start it and learn of its exit.
//
// Every method needs the reactor's lock. A Child holds a reference to itself
// until its process has been reaped. After that it has no part in the reactor,
// and may be destroyed without the lock. A child that lingers (child/linger.h),
// or that outlasts SIGKILL, counts as exited before it is reaped.
//
// Once a child has been started, no method throws.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_CHILD_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_CHILD_H_

#include <sys/types.h>

#include <array>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/reactor/connection.h"
#include "tine/launcher/internal/reactor/output_capture.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/internal/reactor/ready_flag.h"
#include "tine/launcher/process/failure.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/launcher/process/internal/parent/pipes.h"
#include "tine/launcher/process/internal/surroundings/surroundings.h"

namespace tine::internal {

class ForkServerClient;

// How to start a child. One plan can start any number of them.
struct LaunchPlan {
  StartMethod method = StartMethod::kFork;
  Surroundings surroundings = {};
  // By each stream's number: what it is, and where its lines go if it is
  // Prefixed.
  std::array<Stdio, 3> streams = {};
  std::array<std::shared_ptr<LineWriter>, 3> line_writers = {};
  // The next child's index as a worker or a rank, for its prefix.
  std::optional<int> index = std::nullopt;
  // The server to use under kForkServer; null for the default one.
  std::shared_ptr<ForkServerClient> server = nullptr;
  bool uses_cuda = false;
  // Whether this is a call of Launch, as opposed to one of a pool's or a
  // group's children. Only those tell a forkserver that more are likely to
  // follow.
  bool is_single_launch = false;
  // For a child that is to be a forkserver.
  std::vector<std::string> fork_safe_threads = {};
};

// How often a process that tine waits for is sent SIGCONT.
inline constexpr absl::Duration kContinueInterval = absl::Milliseconds(100);

class Child : public std::enable_shared_from_this<Child> {
 public:
  // Both callbacks run only from the reactor's handlers, never inside a call on
  // the Child.
  struct Listener {
    // Called for each frame that Child does not handle itself.
    absl::AnyInvocable<void(Frame&)> on_frame = nullptr;
    // Called once, after the last frame.
    absl::AnyInvocable<void()> on_exit = nullptr;
  };

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  virtual ~Child() = default;

  void set_listener(Listener listener) { listener_ = std::move(listener); }

  // 0 until a forkserver has made the process, and for ever if it failed to.
  pid_t pid() const { return pid_; }
  bool exited() const { return exit_.has_value(); }
  const std::optional<ExitInfo>& exit_info() const { return exit_; }
  // What the child's function returned, if it returned.
  HeldResult& result() { return result_; }
  ReadyFlag& exit_flag() { return exit_flag_; }
  const OutputCapture& output() const { return output_; }
  const OutputCapture& error_output() const { return error_output_; }
  // Empty while a caller has taken them, to use them without the lock.
  std::optional<Pipes>& pipes() { return pipes_; }
  bool reports_stack() const { return reports_stack_; }

  // The error for a child that exited without a result: why tine could not
  // start or reach it, or else a crash such as "<who> <pid> was killed by
  // SIGKILL<when>".
  absl::Status DeathStatus(std::string_view who, std::string_view when) const;

  // The socket on which Send sends. Null until the child has a pid, since
  // before then a packet may be sent again on another.
  DescriptorPtr socket() const {
    return pid_ == 0 ? nullptr : connection_.socket();
  }
  virtual absl::Status Send(Packet packet);
  absl::Status Send(FrameType type, uint64_t id, const Message& message = {});

  bool has_backlog() const { return connection_.has_backlog(); }
  bool congested() const { return connection_.congested(); }

  // Sends a signal. Does nothing once the child has exited.
  virtual absl::Status Signal(int signal);
  // Sends SIGTERM now, and SIGKILL after `grace`; only SIGKILL if that is zero.
  void RequestStop(absl::Duration grace);
  // Kills the child because tine cannot go on with it. DeathStatus then gives
  // `cause`.
  void Abort(absl::Status cause);
  // The same, but one that reports its stack first has a moment to do so.
  void AbortWithStack(absl::Status cause);
  // For a child that was sent SIGKILL: stops waiting for it to die.
  void AssumeKilled() {
    ReportExitAfter(kContinueInterval, {.signal = SIGKILL});
  }
  // Sends SIGCONT at intervals until the exit, for a child that has been asked
  // to exit and could not if it were stopped.
  void KeepRunning();

 protected:
  Child();

  // Makes the lifeline, and the pipes for captured streams. Returns the plan's
  // surroundings with those pipes added.
  absl::StatusOr<Surroundings> Prepare(const LaunchPlan& plan);
  absl::Status SendStart(const Surroundings& surroundings, const Message& call);
  void KeepAliveUntilExit() { self_ = shared_from_this(); }
  void SetPid(pid_t pid, DescriptorPtr pidfd);
  // A subclass calls this when the process is gone. It kills the rest of the
  // process group, reads the frames that are left, and tells the listener.
  void Finish(const ExitInfo& exit);

  // For subclasses: a frame arrived; the child closed its socket; Finish was
  // called.
  virtual void OnFrame(Frame& frame);
  virtual void OnHangUp() {}
  virtual void OnFinish() {}

  Connection& connection() { return connection_; }
  DescriptorPair& lifeline() { return lifeline_; }
  // Null on kernels that have no pidfds.
  const DescriptorPtr& pidfd() const { return pidfd_; }

 private:
  // Makes the pipe for a stream, and returns the child's end.
  absl::StatusOr<DescriptorPtr> OpenStream(const LaunchPlan& plan, int stream);
  void OnLingering(const absl::StatusOr<Message>& report);
  // Counts the child as exited after `wait`, although its process is still
  // there.
  void ReportExitAfter(absl::Duration wait, const ExitInfo& exit);
  void ReportExit(const ExitInfo& exit);

  std::shared_ptr<Child> self_;
  Listener listener_;
  pid_t pid_ = 0;
  DescriptorPtr pidfd_;
  DescriptorPair lifeline_;
  Connection connection_;
  OutputCapture output_;
  OutputCapture error_output_;
  std::optional<Pipes> pipes_ = Pipes();
  bool reports_stack_ = false;
  // Empty if the system keeps no such count, or tine has killed the child.
  std::optional<int64_t> oom_kills_at_start_;
  Reactor::Timer kill_timer_;
  Reactor::Timer continue_timer_;
  Reactor::Timer report_timer_;
  ExitInfo exit_to_report_;
  bool finished_ = false;
  HeldResult result_;
  absl::Status abort_cause_;
  std::string crash_text_;
  std::optional<ExitInfo> exit_;
  ReadyFlag exit_flag_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_CHILD_H_
