#include "tine/launcher/process/internal/child/waiting_child.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/transport/deadline.h"
#include "tine/launcher/internal/transport/socket_io.h"
#include "tine/launcher/process/internal/call/call_message.h"
#include "tine/launcher/process/internal/child/child_main.h"
#include "tine/launcher/process/internal/child/parent_link.h"
#include "tine/launcher/process/internal/protocol.h"
#include "tine/launcher/process/internal/surroundings/surroundings.h"
#include "tine/serialization/internal/typed_message.h"

namespace tine::internal {
namespace {

// How long the server waits for the process to answer, and then to die. One
// that takes longer is stopped, frozen or held by a debugger.
constexpr absl::Duration kLongestWait = absl::Milliseconds(100);

int Identity(int number) { return number; }

absl::StatusOr<MadeUpLaunch> MakeUpLaunch() {
  Surroundings surroundings;
  surroundings.environment.emplace(size_t{4} << 10, ' ');
  surroundings.limits.resize(RLIM_NLIMITS);
  MadeUpLaunch launch;
  TINE_ASSIGN_OR_RETURN(launch.surroundings, ToMessage(surroundings));
  TINE_ASSIGN_OR_RETURN(
      launch.call,
      EncodeCall(MakeCall(&Identity, WriterOf(0)), Destination::kOneReader));
  return launch;
}

// A new process takes a fault for each page of code that it first runs, and of
// memory that it first writes. This does a launch's work, so that the real one
// finds those pages mapped.
absl::Status Rehearse(const MadeUpLaunch& launch) {
  FlushStandardStreams();
  TINE_RETURN_IF_ERROR(FromMessage<Surroundings>(launch.surroundings).status());
  std::shared_ptr<void> no_state;
  return RunCall(launch.call, no_state).status();
}

// They were sent to a job of which the child was not yet a part.
void DiscardPendingSignals() {
  sigset_t all;
  sigfillset(&all);
  const timespec no_wait{};
  while (sigtimedwait(&all, nullptr, &no_wait) > 0) {
  }
}

absl::StatusOr<ForkRequest> AwaitRequest(DescriptorPtr to_server,
                                         const MadeUpLaunch& made_up) {
  prctl(PR_SET_NAME, "tine-waiting");
  // The socket's end tells of the server's death too, but not while stopped.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  ParentLink& server = ParentLink::Get();
  server.Open(std::move(to_server));
  if (!WaitFor(server.fd(), POLLIN, Clock::now())) {
    TINE_RETURN_IF_ERROR(Rehearse(made_up));
  }
  TINE_ASSIGN_OR_RETURN(ForkRequest request,
                        FromMessage<ForkRequest>(server.Receive().message));
  prctl(PR_SET_PDEATHSIG, 0);
  DiscardPendingSignals();
  // This ends the process if the server has stopped listening.
  server.SendSign(FrameType::kStarted, 0);
  return request;
}

// An exception must not leave this, or it would unwind into the server's code.
// NOLINTNEXTLINE(bugprone-exception-escape)
[[noreturn]] void RunWaitingChild(DescriptorPtr to_server,
                                  const MadeUpLaunch& made_up,
                                  void (*restore)()) noexcept {
  absl::StatusOr<ForkRequest> request = CatchOutOfMemory(
      [&] { return AwaitRequest(std::move(to_server), made_up); });
  if (!request.ok()) _exit(1);
  RunServedChild(*request, restore);
}

}  // namespace

absl::Status WaitingChild::Start(void (*restore)()) {
  if (pid_ != 0) return absl::OkStatus();
  answer_.reserve(1);
  if (!made_up_) {
    TINE_ASSIGN_OR_RETURN(made_up_, MakeUpLaunch());
  }
  TINE_ASSIGN_OR_RETURN(DescriptorPair ends, Descriptor::MakeSocketPair());
  TINE_ASSIGN_OR_RETURN(pid_, ForkWithSignalsBlocked({ends[1].get()}));
  if (pid_ == 0) RunWaitingChild(std::move(ends[1]), *made_up_, restore);
  socket_ = std::move(ends[0]);
  return absl::OkStatus();
}

std::optional<pid_t> WaitingChild::HandOver(const Message& request) {
  if (pid_ == 0 || !Accepts(request)) {
    End();
    return std::nullopt;
  }
  socket_ = nullptr;
  return std::exchange(pid_, 0);
}

bool WaitingChild::Accepts(const Message& request) {
  const int socket = socket_->get();
  const absl::StatusOr<Packet> packet =
      Packet::Make(FrameType::kForkRequest, 0, request);
  if (!packet.ok() ||
      TrySend(socket, *packet).value_or(Sent::kFull) != Sent::kYes) {
    return false;
  }
  if (!WaitFor(socket, POLLIN, DeadlineAfter(kLongestWait))) {
    // After this, the answer either has come or can never be sent.
    shutdown(socket, SHUT_RD);
  }
  answer_.clear();
  TryReceive(socket, answer_).IgnoreError();
  return !answer_.empty() && answer_[0].type == FrameType::kStarted;
}

void WaitingChild::End() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  // Until it is reaped, it counts against the limit on processes.
  const Deadline give_up = DeadlineAfter(kLongestWait);
  while (waitpid(pid_, nullptr, WNOHANG) == 0 && Clock::now() < give_up) {
    absl::SleepFor(absl::Microseconds(50));
  }
  OnReaped(pid_);
}

void WaitingChild::OnReaped(pid_t pid) {
  if (pid != pid_) return;
  pid_ = 0;
  socket_ = nullptr;
}

}  // namespace tine::internal
