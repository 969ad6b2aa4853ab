// A forkserver, as the process that it serves sees it. The default server, a
// user's, and the template of a pool under fork are all this one class.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_FORK_SERVER_CLIENT_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_FORK_SERVER_CLIENT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/process/internal/parent/child.h"
#include "tine/launcher/process/internal/protocol.h"

namespace tine::internal {

class ServedChild;

// Every method needs the reactor's lock.
class ForkServerClient : public std::enable_shared_from_this<ForkServerClient> {
 public:
  // The default server, which this starts if it is not running. Does not wait
  // for it to be ready.
  static absl::StatusOr<std::shared_ptr<ForkServerClient>> Default();
  // Waits, for a limited time, to see whether the default server can serve.
  // Once it has refused to, it is not started again.
  static bool DefaultBecomesReady(Reactor::Lock& lock);

  ForkServerClient(LaunchPlan plan, std::optional<Message> preload)
      : plan_(std::move(plan)), preload_(std::move(preload)) {}

  // Starts the server for the first time. Releases `lock` to fork or spawn it.
  absl::Status Start(Reactor::Lock& lock);

  bool ready() const { return ready_; }
  bool running() const { return process_ != nullptr; }
  pid_t pid() const { return process_ ? process_->pid() : 0; }
  // Why the server last ended.
  const absl::Status& death() const { return death_; }
  // Whether the server has died and cannot be started again.
  bool gone_for_good() const {
    return !running() && plan_.method == StartMethod::kFork;
  }

  // Asks the server for a process for `child`, starting the server again if it
  // has died. Returns the id by which the server's replies name that child.
  absl::StatusOr<uint64_t> RequestFork(ServedChild& child,
                                       const ForkRequest& request);
  // Counts a call of Launch. Gives whether there have been enough for the
  // server to keep a child waiting for the next.
  bool CountSingleLaunch();
  // Whether the server is ready, and no request still waits in this process.
  bool has_every_request() const { return ready_ && !process_->has_backlog(); }
  // Watches the server for as long as it owes news. It is sent SIGCONT in case
  // it is stopped, and is killed if it stays silent all the same.
  void ExpectNews();
  // Stops passing the server's replies to the child with that id.
  void Forget(uint64_t id);

  // Has the server end as soon as it has no children. Returns whether it has
  // none now.
  bool Release();

 private:
  bool may_keep_a_child() const;
  absl::Status EnsureRunning();
  void Stop();
  absl::Status Adopt(absl::StatusOr<std::shared_ptr<Child>> process);
  absl::StatusOr<Message> MainCall() const;
  void OnFrame(Frame& frame);
  void OnExit();
  void CheckForSilence();

  LaunchPlan plan_;
  std::optional<Message> preload_;
  std::shared_ptr<Child> process_;
  bool ready_ = false;
  bool released_ = false;
  // Whether the server last ended by returning an error, and not by a crash.
  bool refused_ = false;
  // How long the server waits for its other threads to end before it refuses.
  absl::Duration wait_for_threads_ = absl::Seconds(1);
  absl::Status death_;
  Reactor::Timer silence_timer_;
  // How long the server has owed news, and for how much of that it was seen
  // stopped or asleep. Checks are counted, not the clock, as this process may
  // be stopped too.
  struct {
    absl::Duration whole;
    absl::Duration stopped;
    absl::Duration asleep;
  } silence_;
  uint64_t single_launches_ = 0;
  uint64_t next_id_ = 1;
  std::unordered_map<uint64_t, ServedChild*> children_;
};

// What a Context holds of a server: the server is released when the last copy
// goes. Destroy it without the reactor's lock, which its destructor takes.
class ForkServerLease {
 public:
  explicit ForkServerLease(std::shared_ptr<ForkServerClient> server)
      : server_(std::move(server)) {}
  ForkServerLease(const ForkServerLease&) = delete;
  ForkServerLease& operator=(const ForkServerLease&) = delete;
  ~ForkServerLease();

  // The server; or an error in a process that inherited this by fork.
  absl::StatusOr<std::shared_ptr<ForkServerClient>> server() const {
    if (!server_) return InertHandleError();
    return server_.shared();
  }

 private:
  Owned<ForkServerClient> server_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_FORK_SERVER_CLIENT_H_
