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

class ServedChild final : public Child {
 public:
  // Does not wait for the process: pid() is 0 until it reports.
  absl::Status Start(std::shared_ptr<ForkServerClient> server,
                     const LaunchPlan& plan, const Message& call);

  using Child::Send;
  void Send(Packet packet) override;
  absl::Status Signal(int signal) override;

  // News from the server.
  void OnExitReport(const ExitInfo& exit) { Finish(exit); }
  void OnRefused(absl::Status cause);
  // `cause` is why the server died, and `is_final` that it would do so again.
  void OnServerLost(absl::Status cause, bool is_final);

 private:
  absl::Status Request();
  void RequestAgain();
  void GiveUpAfter(absl::Duration wait);
  void WatchOrphan();

  void OnFrame(Frame& frame) override;
  void OnHangUp() override;
  void OnFinish() override;

  std::shared_ptr<ForkServerClient> server_;
  uint64_t id_ = 0;
  // All that was sent before the process reported, to send again if the server
  // turns out to have died without forking.
  std::vector<Packet> unconfirmed_;
  int attempts_ = 0;
  absl::Status server_lost_;
  ExitWatch exit_watch_;
  // Sent before there was a process to take it.
  int early_signal_ = 0;
  Reactor::Timer give_up_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_SERVED_CHILD_H_
