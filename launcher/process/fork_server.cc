#include "tine/launcher/process/fork_server.h"

#include <new>
#include <optional>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/process/internal/parent/fork_server_client.h"
#include "tine/launcher/process/internal/parent/start.h"

namespace tine {

absl::StatusOr<ForkServer> internal::LaunchServer(
    const Context& context, const internal::Call* preload) try {
  std::optional<internal::Message> message;
  if (preload != nullptr) {
    TINE_ASSIGN_OR_RETURN(
        message,
        internal::EncodeCall(*preload, internal::Destination::kManyReaders));
  }
  // The limit and the pipes are for its children. What the server preloads is
  // shared, and no handle could read its own pipes.
  Context own = context;
  own.process.memory_limit = 0;
  for (Stdio* stdio :
       {&own.process.standard_input, &own.process.standard_output,
        &own.process.standard_error}) {
    if (stdio->kind == Stdio::Kind::kPipe) *stdio = Stdio::Null();
  }
  TINE_ASSIGN_OR_RETURN(internal::LaunchPlan plan, internal::MakePlan(own));
  Context served{StartMethod::kForkServer, context.process};
  TINE_ASSIGN_OR_RETURN(
      served.fork_server,
      internal::StartForkServer(std::move(plan), std::move(message)));
  return ForkServer(std::move(served));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

pid_t ForkServer::pid() const {
  if (context_.fork_server == nullptr) return 0;
  const auto server = context_.fork_server->server();
  if (!server.ok()) return 0;
  internal::Reactor::Lock lock = internal::Reactor::Acquire();
  internal::Reactor::Get().RunUntil(
      lock, [&] { return !(*server)->running(); }, internal::Clock::now());
  return (*server)->pid();
}

}  // namespace tine
