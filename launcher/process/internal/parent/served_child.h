// A child that a forkserver makes and reaps on this process's behalf.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_SERVED_CHILD_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_SERVED_CHILD_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "tine/launcher/internal/reactor/exit_watch.h"
#include "tine/launcher/process/internal/parent/child.h"

namespace tine::internal {

// Every method needs the reactor's lock.
class ServedChild final : public Child {
 public:
  // Asks `server` for the process, and does not wait for it: pid() is 0 until
  // the server or the child has said what it is.
  absl::Status Start(std::shared_ptr<ForkServerClient> server,
                     const LaunchPlan& plan, const Message& call);

  using Child::Send;
  absl::Status Send(Packet packet) override;
  absl::Status Signal(int signal) override;

  // Whether the server owes news of this child: its pid, or its exit status.
  bool AwaitsServer() const;

  // ForkServerClient calls these four with the server's news.
  void OnForked(pid_t forked);
  void OnExitReport(const ExitInfo& exit) { Finish(exit); }
  void OnRefused(absl::Status cause);
  // `cause` is why the server died. `is_final` says that it would die the same
  // way if it were started again.
  void OnServerLost(absl::Status cause, bool is_final);

 private:
  absl::Status Request();
  void RequestAgain();
  void GiveUpAfter(absl::Duration wait);
  absl::Status SendUnconfirmed();
  void WatchForExit();
  void CheckForExit();
  bool HasEnded() const;
  bool WasReapedByServer();

  void OnFrame(Frame& frame) override;
  void OnHangUp() override;
  void OnFinish() override;

  std::shared_ptr<ForkServerClient> server_;
  uint64_t id_ = 0;
  bool more_expected_ = false;
  // The packets from before the pid was known, kept to be sent again if the
  // server turns out to have died without forking.
  std::vector<Packet> unconfirmed_;
  // Whether those have been put in the socket, or are only kept until then.
  bool sends_early_ = false;
  // Whether the process has ended, which the server has yet to report.
  bool seen_to_end_ = false;
  int attempts_ = 0;
  absl::Status server_lost_;
  ExitWatch exit_watch_;
  // A signal that was asked for before the pid was known, to send when it is.
  int early_signal_ = 0;
  Reactor::Timer give_up_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_SERVED_CHILD_H_
