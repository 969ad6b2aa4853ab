#include "tine/launcher/process/internal/parent/fork_server_client.h"

#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <new>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/process/internal/child/fork_server_main.h"
#include "tine/launcher/process/internal/parent/direct_child.h"
#include "tine/launcher/process/internal/parent/process_state.h"
#include "tine/launcher/process/internal/parent/reap.h"
#include "tine/launcher/process/internal/parent/served_child.h"
#include "tine/launcher/process/internal/parent/start.h"
#include "tine/serialization/internal/typed_message.h"

namespace tine::internal {
namespace {

// How long a server that owes news may stay stopped despite SIGCONT, as under a
// debugger; how long it may sleep, as in a frozen cgroup or a stuck fork
// handler; and how long it may be silent in any state. One that runs or waits
// for a disk may just have a large fork to make.
constexpr absl::Duration kLongestStop = absl::Seconds(2);
constexpr absl::Duration kLongestSleep = absl::Seconds(10);
constexpr absl::Duration kLongestSilence = absl::Seconds(60);

// A program that launches fewer times would pay for a child that it never uses.
constexpr uint64_t kLaunchesBeforeForkingAhead = 3;

// How long a server has to reap its waiting child and exit.
constexpr absl::Duration kLongestExit = absl::Seconds(1);

struct DefaultServer {
  std::shared_ptr<ForkServerClient> client;
};

}  // namespace

absl::StatusOr<std::shared_ptr<ForkServerClient>>
ForkServerClient::Default() try {
  Reactor::AssertHeld();
  std::shared_ptr<ForkServerClient>& client =
      PerProcess<DefaultServer>().client;
  if (client == nullptr) {
    // Null streams, since the plan lasts and would hold copies of the real
    // ones.
    const Context context{.start_method = StartMethod::kSpawn,
                          .process = {.standard_input = Stdio::Null(),
                                      .standard_output = Stdio::Null(),
                                      .standard_error = Stdio::Null(),
                                      .name = "tine-forkserver"}};
    TINE_ASSIGN_OR_RETURN(LaunchPlan plan, MakePlan(context));
    plan.surroundings.descriptors.clear();
    plan.surroundings.directory = nullptr;
    // The program may have dropped root by the time of a restart.
    plan.surroundings.identity.clear();
    client = std::make_shared<ForkServerClient>(std::move(plan), std::nullopt);
    // The program's first launch waits for a refusal, which only means spawn.
    client->wait_for_threads_ = absl::Milliseconds(200);
  }
  TINE_RETURN_IF_ERROR(client->EnsureRunning());
  return client;
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

bool ForkServerClient::DefaultBecomesReady(Reactor::Lock& lock) {
  constexpr absl::Duration kLongestStart = absl::Seconds(10);
  const std::shared_ptr<ForkServerClient>& client =
      PerProcess<DefaultServer>().client;
  if ((client != nullptr && client->refused_) || !Default().ok()) return false;
  client->ExpectNews();
  Reactor::Get().RunUntil(
      lock, [&] { return client->ready() || !client->running(); },
      DeadlineAfter(kLongestStart));
  return client->ready();
}

absl::StatusOr<Message> ForkServerClient::MainCall() const {
  return EncodeCall(MakeCall(&ServeForks, WriterOf(preload_.has_value(),
                                                   plan_.fork_safe_threads,
                                                   wait_for_threads_)),
                    Destination::kOneReader);
}

absl::Status ForkServerClient::Start(Reactor::Lock& lock) {
  Reactor::AssertHeld();
  TINE_ASSIGN_OR_RETURN(const Message call, MainCall());
  TINE_RETURN_IF_ERROR(Adopt(StartChild(lock, plan_, call)));
  ExpectNews();
  if (plan_.method == StartMethod::kFork) {
    plan_.surroundings = {};
    preload_.reset();
  }
  return absl::OkStatus();
}

absl::Status ForkServerClient::EnsureRunning() {
  if (running()) return absl::OkStatus();
  if (gone_for_good()) {
    return WithContext(death_,
                       "The template process cannot be forked again, since "
                       "this process may have started threads or CUDA; one "
                       "made by spawn or forkserver can");
  }
  TINE_ASSIGN_OR_RETURN(const Message call, MainCall());
  return Adopt(StartWithoutFork(plan_, call));
}

absl::Status ForkServerClient::Adopt(
    absl::StatusOr<std::shared_ptr<Child>> process) {
  TINE_RETURN_IF_ERROR(process.status());
  if (preload_) {
    if (absl::Status sent = (*process)->Send(FrameType::kCall, 0, *preload_);
        !sent.ok()) {
      (*process)->RequestStop(absl::ZeroDuration());
      return sent;
    }
  }
  process_ = *std::move(process);
  process_->set_listener(
      {.on_frame = [this](Frame& frame) { OnFrame(frame); },
       .on_exit = [self = shared_from_this()] { self->OnExit(); }});
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> ForkServerClient::RequestFork(
    ServedChild& child, const ForkRequest& request) {
  Reactor::AssertHeld();
  TINE_RETURN_IF_ERROR(EnsureRunning());
  TINE_ASSIGN_OR_RETURN(const Message message, ToMessage(request));
  const uint64_t id = next_id_++;
  children_[id] = &child;
  if (absl::Status sent = process_->Send(FrameType::kForkRequest, id, message);
      !sent.ok()) {
    children_.erase(id);
    return sent;
  }
  ExpectNews();
  return id;
}

bool ForkServerClient::CountSingleLaunch() {
  Reactor::AssertHeld();
  ++single_launches_;
  return may_keep_a_child();
}

bool ForkServerClient::may_keep_a_child() const {
  return single_launches_ >= kLaunchesBeforeForkingAhead;
}

void ForkServerClient::ExpectNews() {
  Reactor::AssertHeld();
  if (!running() || silence_timer_.when() != kNever) return;
  silence_timer_.Set(DeadlineAfter(kContinueInterval),
                     [this] { CheckForSilence(); });
}

void ForkServerClient::CheckForSilence() {
  if (ready_ && std::ranges::none_of(children_, [](const auto& entry) {
        return entry.second->AwaitsServer();
      })) {
    return;
  }
  ExpectNews();
  if (pid() == 0) return;
  const ProcessState state = ReadProcessState(pid()).value_or(ProcessState());
  // The state cannot be read when this process has no descriptor to spare.
  if (state.is_stopped() || state.letter == 0) {
    process_->Signal(SIGCONT).IgnoreError();
  }
  silence_.stopped = state.is_stopped() ? silence_.stopped + kContinueInterval
                                        : absl::ZeroDuration();
  // Until it is ready, the server runs the user's code, which may take long.
  if (ready_ && !process_->congested()) {
    silence_.whole += kContinueInterval;
    if (state.is_asleep()) silence_.asleep += kContinueInterval;
  }
  if (silence_.stopped < kLongestStop && silence_.asleep < kLongestSleep &&
      silence_.whole < kLongestSilence) {
    return;
  }
  process_->Abort(CatchOutOfMemory([this] {
    return FailureStatus(
        {.pid = pid(), .signal = SIGKILL},
        absl::StrCat(
            "The forkserver, process ", pid(),
            ", was killed because it did not answer. A debugger, a frozen "
            "cgroup or a pthread_atfork handler may have held it"));
  }));
  // Whatever held the server may hide its exit too.
  process_->AssumeKilled();
}

void ForkServerClient::Forget(uint64_t id) {
  Reactor::AssertHeld();
  children_.erase(id);
  if (released_) Release();
}

bool ForkServerClient::Release() {
  Reactor::AssertHeld();
  released_ = true;
  if (!children_.empty()) return false;
  if (running()) Stop();
  return true;
}

// A killed server would leave its waiting child to init, which in a container
// may never reap it.
void ForkServerClient::Stop() {
  const DescriptorPtr socket = process_->socket();
  if (!ready_ || !may_keep_a_child() || socket == nullptr) {
    return process_->RequestStop(absl::ZeroDuration());
  }
  process_->RequestStop(kLongestExit);
  shutdown(socket->get(), SHUT_WR);
}

void ForkServerClient::OnFrame(Frame& frame) {
  silence_ = {};
  if (frame.type == FrameType::kReady) {
    ready_ = true;
    return;
  }
  const auto found = children_.find(frame.id);
  if (found == children_.end()) return;
  if (frame.type == FrameType::kForked) {
    return found->second->OnForked(
        FromMessage<pid_t>(frame.message).value_or(0));
  }
  const auto child = children_.extract(found);
  if (frame.type == FrameType::kForkRefused) {
    return child.mapped()->OnRefused(ErrorFromMessage(frame.message));
  }
  const absl::StatusOr<ExitReport> report =
      FromMessage<ExitReport>(frame.message);
  child.mapped()->OnExitReport(
      report.ok()
          ? std::apply([](auto... all) { return ExitInfo{all...}; }, *report)
          : ExitInfo());
}

void ForkServerClient::OnExit() {
  const std::shared_ptr<Child> process = std::exchange(process_, nullptr);
  // The waiting child of a server that was killed is in the server's group.
  if (may_keep_a_child() && process->pid() != 0) ReapOrphansIn(process->pid());
  ready_ = false;
  silence_timer_.Cancel();
  silence_ = {};
  const bool returned = process->result().has_value();
  death_ = returned ? process->result().Take().status()
                    : process->DeathStatus("The forkserver, process", "");
  if (death_.ok()) {
    death_ = CatchOutOfMemory(
        [] { return absl::DataLossError("The forkserver misbehaved"); });
  }
  // An error that it returned would only happen again, unlike a kill or a
  // shortage.
  refused_ = returned && !absl::IsResourceExhausted(death_);
  const absl::Status cause = death_;
  for (const auto& [id, child] : std::exchange(children_, {})) {
    child->OnServerLost(cause, refused_);
  }
}

ForkServerLease::~ForkServerLease() {
  if (!server_) return;
  const DeferCancellation defer;
  Reactor::Lock lock = Reactor::Acquire();
  if (server_->Release()) {
    Reactor::Get().RunUntil(lock, [&] { return !server_->running(); }, kNever);
  } else {
    // Someone must be there to reap it when its last child has ended.
    Reactor::Get().StartBackgroundThread().IgnoreError();
  }
}

}  // namespace tine::internal
