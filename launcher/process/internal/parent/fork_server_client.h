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
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/process/internal/parent/child.h"
#include "tine/launcher/process/internal/protocol.h"

namespace tine::internal {

class ServedChild;

// Everything here needs the reactor's lock.
class ForkServerClient : public std::enable_shared_from_this<ForkServerClient> {
 public:
  // Starts it if it is not running, and does not wait for it.
  static absl::StatusOr<std::shared_ptr<ForkServerClient>> Default();

  ForkServerClient(LaunchPlan plan, std::optional<Message> preload)
      : plan_(std::move(plan)), preload_(std::move(preload)) {}

  // The first start. Lets go of `lock` to fork.
  absl::Status Start(Reactor::Lock& lock);

  bool ready() const { return ready_; }
  bool running() const { return process_ != nullptr; }
  pid_t pid() const { return process_ ? process_->pid() : 0; }
  // Why it last ended.
  const absl::Status& death() const { return death_; }
  // Whether it has died and cannot be started again.
  bool gone_for_good() const {
    return !running() && plan_.method == StartMethod::kFork;
  }

  // Starts the server again if need be. Returns the child's id.
  absl::StatusOr<uint64_t> RequestFork(ServedChild& child,
                                       const ForkRequest& request);
  void Forget(uint64_t id);

  // Ends the server as soon as it has no children. Returns whether it has none.
  bool Release();

 private:
  absl::Status EnsureRunning();
  absl::Status Adopt(absl::StatusOr<std::shared_ptr<Child>> process);
  absl::StatusOr<Message> MainCall() const;
  void OnFrame(Frame& frame);
  void OnExit();

  LaunchPlan plan_;
  std::optional<Message> preload_;
  std::shared_ptr<Child> process_;
  bool ready_ = false;
  bool released_ = false;
  absl::Status death_;
  uint64_t next_id_ = 1;
  std::unordered_map<uint64_t, ServedChild*> children_;
};

// The counted reference in a Context. Destroy it without the reactor's lock.
class ForkServerLease {
 public:
  explicit ForkServerLease(std::shared_ptr<ForkServerClient> server)
      : server_(std::move(server)) {}
  ForkServerLease(const ForkServerLease&) = delete;
  ForkServerLease& operator=(const ForkServerLease&) = delete;
  ~ForkServerLease();

  // An error in a process that inherited the lease by fork.
  absl::StatusOr<std::shared_ptr<ForkServerClient>> server() const {
    if (!server_) return InertHandleError();
    return server_.shared();
  }

 private:
  Owned<ForkServerClient> server_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_FORK_SERVER_CLIENT_H_
