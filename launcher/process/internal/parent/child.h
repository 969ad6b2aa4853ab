// A child, as its parent sees it. Subclasses start it and learn of its exit.
//
// Everything here needs the reactor's lock. A child keeps itself alive until it
// has exited; after that it has no part in the reactor, and may be destroyed
// without the lock. One that lingers (see linger.h) counts as exited, and keeps
// itself alive until it really has.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_CHILD_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_CHILD_H_

#include <sys/types.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/reactor/connection.h"
#include "tine/launcher/internal/reactor/output_capture.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/internal/reactor/ready_flag.h"
#include "tine/launcher/process/failure.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/launcher/process/internal/surroundings/surroundings.h"

namespace tine::internal {

class ForkServerClient;

// How to start a child; it can start any number.
struct LaunchPlan {
  StartMethod method = StartMethod::kFork;
  Surroundings surroundings = {};
  // The limits of the streams that are captured.
  std::optional<size_t> capture_output = std::nullopt;
  std::optional<size_t> capture_error = std::nullopt;
  // Under kForkServer; null for the default one.
  std::shared_ptr<ForkServerClient> server = nullptr;
  bool uses_cuda = false;
};

class Child : public std::enable_shared_from_this<Child> {
 public:
  // Both run only from the reactor, never inside a call on the child.
  struct Listener {
    // For the frames that Child does not understand itself.
    absl::AnyInvocable<void(Frame&)> on_frame = nullptr;
    // Once, after the last frame.
    absl::AnyInvocable<void()> on_exit = nullptr;
  };

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  virtual ~Child() = default;

  void set_listener(Listener listener) { listener_ = std::move(listener); }

  // 0 until a forkserver has made the process, and for good if it did not.
  pid_t pid() const { return pid_; }
  bool exited() const { return exit_.has_value(); }
  const std::optional<ExitInfo>& exit_info() const { return exit_; }
  // What its function returned, if it got that far.
  HeldResult& result() { return result_; }
  ReadyFlag& exit_flag() { return exit_flag_; }
  const OutputCapture& output() const { return output_; }
  const OutputCapture& error_output() const { return error_output_; }

  // After the exit: why tine could not start or reach it; or else a crash,
  // "<who> <pid> was killed by SIGKILL<when>".
  absl::Status DeathStatus(std::string_view who, std::string_view when) const;

  virtual void Send(Packet packet);
  absl::Status Send(FrameType type, uint64_t id, const Message& message = {});

  // Does nothing after the exit.
  virtual absl::Status Signal(int signal);
  // SIGTERM now, and SIGKILL after `grace`; only SIGKILL if that is zero.
  void RequestStop(absl::Duration grace);

 protected:
  Child();

  // Makes the lifeline and the pipes for captured streams, which it adds to a
  // copy of the plan's surroundings.
  absl::StatusOr<Surroundings> Prepare(const LaunchPlan& plan);
  absl::Status SendStart(const Surroundings& surroundings, const Message& call);
  void KeepAliveUntilExit() { self_ = shared_from_this(); }
  void SetPid(pid_t pid);
  // Kills the child because of something that went wrong in tine.
  void Abort(absl::Status cause);
  void Finish(const ExitInfo& exit);

  virtual void OnFrame(Frame& frame);
  virtual void OnHangUp() {}
  virtual void OnFinish() {}

  Connection& connection() { return connection_; }
  DescriptorPair& lifeline() { return lifeline_; }
  // Null on kernels that have none.
  const DescriptorPtr& pidfd() const { return pidfd_; }

 private:
  void OnLingering(const absl::StatusOr<Message>& report);
  void ReportExit(const ExitInfo& exit);

  std::shared_ptr<Child> self_;
  Listener listener_;
  pid_t pid_ = 0;
  DescriptorPtr pidfd_;
  DescriptorPair lifeline_;
  Connection connection_;
  OutputCapture output_;
  OutputCapture error_output_;
  Reactor::Timer kill_timer_;
  Reactor::Timer linger_timer_;
  bool finished_ = false;
  HeldResult result_;
  absl::Status abort_cause_;
  std::string crash_text_;
  std::optional<ExitInfo> exit_;
  ReadyFlag exit_flag_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_CHILD_H_
