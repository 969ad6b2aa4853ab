#include "tine/launcher/process/internal/parent/start.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/driver/fork_check.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/process/internal/parent/direct_child.h"
#include "tine/launcher/process/internal/parent/fork_server_client.h"
#include "tine/launcher/process/internal/parent/served_child.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"

namespace tine::internal {
namespace {

absl::Status AddLineWriters(LaunchPlan& plan) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    if (plan.streams[stream].kind != Stdio::Kind::kPrefixed) continue;
    // If the program has closed that stream, the lines are dropped.
    if (fcntl(stream, F_GETFD) < 0) continue;
    const Reactor::Lock lock = Reactor::Acquire();
    TINE_ASSIGN_OR_RETURN(plan.line_writers[stream], LineWriter::For(stream));
  }
  return absl::OkStatus();
}

absl::Status CheckMethod(StartMethod method) {
  if (method == StartMethod::kFork) return absl::OkStatus();
  if (method == StartMethod::kSpawn || method == StartMethod::kForkServer) {
    return CheckInitWasCalled();
  }
  const char* name = std::getenv("TINE_START_METHOD");
  return absl::InvalidArgumentError(
      absl::StrCat("The start method must be fork, spawn or forkserver, but "
                   "TINE_START_METHOD is \"",
                   Printable(name ? name : ""), "\""));
}

}  // namespace

absl::Status CheckForkSuits(const LaunchPlan& plan, const Message& call) {
  if (plan.uses_cuda) return CheckForkKeepsCuda("uses CUDA");
  const auto is_on_gpu = [](const Attachment& attachment) {
    return attachment.handle && attachment.handle->kind == HandleKind::kCuda;
  };
  if (std::ranges::none_of(call.attachments, is_on_gpu)) {
    return absl::OkStatus();
  }
  return CheckForkKeepsCuda("is given a GPU tensor");
}

absl::StatusOr<LaunchPlan> MakePlan(const Context& context,
                                    PlanOptions options) {
  TINE_RETURN_IF_ERROR(CheckMethod(context.start_method));
  LaunchPlan plan{.method = context.start_method,
                  .streams = {context.process.standard_input,
                              context.process.standard_output,
                              context.process.standard_error},
                  .uses_cuda = context.process.uses_cuda,
                  .fork_safe_threads = context.process.fork_safe_threads};
  if (context.fork_server && plan.method == StartMethod::kForkServer) {
    TINE_ASSIGN_OR_RETURN(plan.server, context.fork_server->server());
  } else if (plan.method == StartMethod::kForkServer && HadThreadsAtInit()) {
    // The default server runs the same code up to Init, so it has those threads
    // too, and may refuse to fork. A spawned child gives the same results.
    Reactor::Lock lock = Reactor::Acquire();
    if (!ForkServerClient::DefaultBecomesReady(lock)) {
      plan.method = StartMethod::kSpawn;
    }
  }
  TINE_ASSIGN_OR_RETURN(plan.surroundings,
                        GatherSurroundings(context.process, options.inherited,
                                           options.default_threads));
  TINE_RETURN_IF_ERROR(AddLineWriters(plan));
  return plan;
}

absl::StatusOr<std::shared_ptr<Child>> StartChild(Reactor::Lock& lock,
                                                  const LaunchPlan& plan,
                                                  const Message& call) {
  Reactor::AssertHeld();
  if (plan.method == StartMethod::kSpawn) return Spawn(&lock, plan, call);
  if (plan.method != StartMethod::kFork) return StartWithoutFork(plan, call);
  TINE_RETURN_IF_ERROR(CheckForkSuits(plan, call));
  return ForkDirectly(lock, plan, call);
}

absl::StatusOr<std::shared_ptr<Child>> StartWithoutFork(const LaunchPlan& plan,
                                                        const Message& call) {
  Reactor::AssertHeld();
  if (plan.method == StartMethod::kSpawn) return Spawn(nullptr, plan, call);
  std::shared_ptr<ForkServerClient> server = plan.server;
  if (server == nullptr) {
    TINE_ASSIGN_OR_RETURN(server, ForkServerClient::Default());
  }
  auto child = std::make_shared<ServedChild>();
  TINE_RETURN_IF_ERROR(child->Start(std::move(server), plan, call));
  return child;
}

absl::StatusOr<std::shared_ptr<ForkServerLease>> StartForkServer(
    LaunchPlan plan, std::optional<Message> preload, absl::Duration timeout) {
  if (plan.method == StartMethod::kFork && preload) {
    TINE_RETURN_IF_ERROR(CheckForkSuits(plan, *preload));
  }
  const auto server =
      std::make_shared<ForkServerClient>(std::move(plan), std::move(preload));
  // Before the server starts, so that it ends however this function does.
  auto lease = std::make_shared<ForkServerLease>(server);
  Reactor::Lock lock = Reactor::Acquire();
  TINE_RETURN_IF_ERROR(server->Start(lock));
  Reactor::Get().RunUntil(
      lock, [&] { return server->ready() || !server->running(); },
      DeadlineAfter(timeout));
  if (server->ready()) return lease;
  if (!server->running()) return server->death();
  return FailureStatus(
      {.kind = Failure::Kind::kTimedOut, .pid = server->pid()},
      absl::StrCat("The template, process ", server->pid(),
                   ", was stopped because its start ran past its ",
                   absl::FormatDuration(timeout),
                   " timeout. Look for a pthread_atfork handler that blocks"));
}

}  // namespace tine::internal
