// Also defines the functions of stop.h.

#include "tine/launcher/process/internal/child/stop_state.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <csignal>
#include <mutex>
#include <new>

#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/transport/socket_io.h"
#include "tine/launcher/process/stop.h"

namespace tine {
namespace {

using internal::Descriptor;

// The fork generation that was asked to stop, since a child that is forked
// later has not been.
constinit std::atomic<int64_t> requested_in{-1};
// A forked child finds it closed.
constinit std::atomic<const Descriptor*> event_to_raise{nullptr};

struct State {
  std::mutex mutex;
  internal::DescriptorPtr event;
  std::atomic<uint32_t>* shown = nullptr;
};

void OnStopRequest(int /*signal*/) {
  const int saved = errno;
  requested_in = internal::ForkGeneration();
  if (const Descriptor* event = event_to_raise) eventfd_write(event->get(), 1);
  errno = saved;
}

}  // namespace

absl::Status HandleStopRequests() try {
  State& state = internal::PerProcess<State>();
  const std::lock_guard lock(state.mutex);
  struct sigaction action{};
  action.sa_handler = &OnStopRequest;
  // The program's own system calls must not begin to fail with EINTR.
  action.sa_flags = SA_RESTART;
  if (sigaction(SIGTERM, &action, nullptr) != 0) {
    return internal::ErrnoError(errno, "handle SIGTERM");
  }
  if (state.shown != nullptr) *state.shown = 1;
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

bool StopRequested() { return requested_in == internal::ForkGeneration(); }

absl::StatusOr<int> StopRequestFd() try {
  State& state = internal::PerProcess<State>();
  const std::lock_guard lock(state.mutex);
  if (state.event == nullptr) {
    TINE_ASSIGN_OR_RETURN(state.event,
                          internal::MakeEventFd(/*readable=*/false));
    event_to_raise = state.event.get();
    if (StopRequested()) eventfd_write(state.event->get(), 1);
  }
  return state.event->get();
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

bool internal::IsHandlingStopRequests() {
  struct sigaction action{};
  sigaction(SIGTERM, nullptr, &action);
  return action.sa_handler == &OnStopRequest;
}

void internal::ShowStopHandlingIn(std::atomic<uint32_t>* flag) {
  State& state = PerProcess<State>();
  const std::lock_guard lock(state.mutex);
  state.shown = flag;
  if (flag != nullptr && IsHandlingStopRequests()) *flag = 1;
}

}  // namespace tine
