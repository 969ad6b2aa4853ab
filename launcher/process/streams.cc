// The methods of ProcessHandle for streams that are Stdio::Pipe.

#include <unistd.h>

#include <new>
#include <optional>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/process/internal/parent/child.h"
#include "tine/launcher/process/process.h"

namespace tine {
namespace {

using internal::Child;
using internal::Pipes;
using internal::Reactor;

absl::Status NoPipeError() {
  return absl::FailedPreconditionError(
      "That stream of the child is no Stdio::Pipe, or has been closed, or "
      "another thread is in Communicate");
}

absl::StatusOr<int> EndOf(const internal::Owned<Child>& child, int stream) try {
  if (!child) return internal::InertHandleError();
  const Reactor::Lock lock = Reactor::Acquire();
  const std::optional<Pipes>& pipes = child->pipes();
  if (!pipes || pipes->ends[stream] == nullptr) return NoPipeError();
  return pipes->ends[stream]->get();
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

void CloseEnd(const internal::Owned<Child>& child, int stream) {
  if (!child) return;
  const Reactor::Lock lock = Reactor::Acquire();
  if (std::optional<Pipes>& pipes = child->pipes()) {
    pipes->ends[stream] = nullptr;
  }
}

}  // namespace

absl::StatusOr<PipedText> ProcessHandle::Communicate(
    std::string_view input, absl::Duration timeout) try {
  TINE_ASSIGN_OR_RETURN(const int exited, PollableFd());
  Reactor::Lock lock = Reactor::Acquire();
  std::optional<Pipes> pipes = std::exchange(child_->pipes(), std::nullopt);
  if (!pipes) return NoPipeError();
  lock.unlock();
  const absl::Cleanup give_back = [&] {
    lock.lock();
    child_->pipes() = std::move(pipes);
  };
  const bool has_pipes = pipes->ends != decltype(pipes->ends)();
  if (!has_pipes || (!input.empty() && pipes->written == 0 &&
                     pipes->ends[STDIN_FILENO] == nullptr)) {
    return NoPipeError();
  }
  if (const std::string& earlier = pipes->unfinished_input; !earlier.empty()) {
    if (!input.empty() && input != earlier) {
      return absl::InvalidArgumentError(
          "An earlier Communicate timed out before it had written its input. "
          "Go on with that input, or with none");
    }
    input = earlier;
  }
  TINE_ASSIGN_OR_RETURN(
      const bool done,
      pipes->Exchange(input, exited, internal::DeadlineAfter(timeout)));
  if (pipes->ends[STDIN_FILENO] == nullptr) {
    pipes->unfinished_input = std::string();
  } else if (pipes->unfinished_input.empty()) {
    pipes->unfinished_input = input;
  }
  if (done) {
    return PipedText{std::exchange(pipes->text[STDOUT_FILENO], {}),
                     std::exchange(pipes->text[STDERR_FILENO], {})};
  }
  return internal::FailureStatus(
      {.kind = Failure::Kind::kTimedOut, .pid = pid_},
      absl::StrCat("The pipes of process ", pid_, " are still open after ",
                   absl::FormatDuration(timeout)));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<int> ProcessHandle::InputFd() const {
  return EndOf(child_, STDIN_FILENO);
}

absl::StatusOr<int> ProcessHandle::OutputFd() const {
  return EndOf(child_, STDOUT_FILENO);
}

absl::StatusOr<int> ProcessHandle::ErrorFd() const {
  return EndOf(child_, STDERR_FILENO);
}

void ProcessHandle::CloseInput() { CloseEnd(child_, STDIN_FILENO); }

void ProcessHandle::CloseOutput() { CloseEnd(child_, STDOUT_FILENO); }

}  // namespace tine
