// A forkserver of your own, whose children inherit what it has loaded.
//
//   const Model* model;
//   absl::Status Preload(std::string path) { /* sets `model` */ }
//
//   auto server = tine::LaunchForkServer(context, &Preload, path);
//   auto pool = tine::LaunchPool(server->context(), {.workers = 8});

#ifndef TINE_LAUNCHER_PROCESS_FORK_SERVER_H_
#define TINE_LAUNCHER_PROCESS_FORK_SERVER_H_

#include <sys/types.h>

#include <utility>

#include "absl/status/statusor.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine {

class ForkServer;

namespace internal {
absl::StatusOr<ForkServer> LaunchServer(const Context& context,
                                        const Call* preload);
}  // namespace internal

// The server runs until this handle, every copy of its context and all of its
// children are gone. If it dies, its children go on, and the next launch starts
// it again, with its preload; but one that was made by fork stays dead.
//
// If it has no children, letting go of it last blocks until it has exited.
class ForkServer {
 public:
  ForkServer(ForkServer&& other) noexcept = default;
  ForkServer& operator=(ForkServer&& other) noexcept = default;
  ~ForkServer() = default;

  // Launches from this server, with the options that it was launched with.
  const Context& context() const { return context_; }
  // The server's current pid; 0 while it is dead. Thread-safe.
  pid_t pid() const;

 private:
  friend absl::StatusOr<ForkServer> internal::LaunchServer(
      const Context& context, const internal::Call* preload);

  explicit ForkServer(Context context) : context_(std::move(context)) {}

  Context context_;
};

// LaunchForkServer(context, preload, arguments...) starts a server by the
// context's method, and blocks until `preload(arguments...)` has run in it.
// `preload` is as for Launch, and what it returns is kept, not sent.
//
// Errors: the preload's own; or kFailedPrecondition if it started CUDA, which
// no child could then use, or if a thread is left running that the context's
// `fork_safe_threads` does not name.
template <typename Function>
absl::StatusOr<ForkServer> LaunchForkServer(const Context& context,
                                            Function preload,
                                            TINE_ARGUMENTS(Function, 0)) {
  const auto arguments = internal::WriterOf(TINE_FORWARDED_ARGUMENTS);
  const internal::Call call =
      internal::MakeCall<internal::KeepResultAsState>(preload, arguments);
  return internal::LaunchServer(context, &call);
}

// The same with no preload.
inline absl::StatusOr<ForkServer> LaunchForkServer(const Context& context) {
  return internal::LaunchServer(context, nullptr);
}

}  // namespace tine

#endif  // TINE_LAUNCHER_PROCESS_FORK_SERVER_H_
