// Running a function, or another program, in a process of its own.
//
//   auto child = tine::Launch(context, &Square, 7);  // StatusOr<Process<int>>
//   absl::StatusOr<int> result = child->Join();
//
// A child and its descendants end when its handle is destroyed, and when the
// parent dies, however it dies. Everything here is thread-safe, except moving
// or destroying a handle that is in use. A handle inherited by fork is inert.

#ifndef TINE_LAUNCHER_PROCESS_PROCESS_H_
#define TINE_LAUNCHER_PROCESS_PROCESS_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/internal/handle/owned.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/failure.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine {

namespace internal {
class Child;
struct ProcessAccess;
}  // namespace internal

// The grace that a destructor gives between SIGTERM and SIGKILL.
inline constexpr absl::Duration kDefaultGrace = absl::Seconds(1);

struct CapturedText {
  std::string text = {};
  // How many bytes were not kept: those after the limit, or before the tail.
  size_t dropped = 0;
};

// Each is empty unless its stream is a Stdio::Pipe.
struct PipedText {
  std::string output = {};
  std::string error = {};
};

// What every Process<T> can do, whatever its T.
class ProcessHandle {
 public:
  ProcessHandle(ProcessHandle&& other) noexcept = default;
  ProcessHandle& operator=(ProcessHandle&& other) noexcept;
  // Blocks, as Stop() does.
  ~ProcessHandle();

  pid_t pid() const { return pid_; }

  // Whether it has ended, so that Join will not block. Neither of these blocks.
  bool done() const;
  std::optional<ExitInfo> exit_info() const;

  // Sends SIGTERM, and SIGKILL if the child is still there after `grace`.
  // Blocks until it has ended. OK if it had already.
  absl::Status Stop(absl::Duration grace = kDefaultGrace);
  // The same without blocking.
  absl::Status RequestStop(absl::Duration grace = kDefaultGrace);
  // Signals the child alone, not its descendants. OK if it has ended.
  absl::Status Signal(int signal);

  // A descriptor for poll or epoll that is readable once done() is true, and
  // stays so. The handle owns it; do not read or close it.
  absl::StatusOr<int> PollableFd() const;

  // What the child has written so far to a stream that is Stdio::Capture or
  // CaptureTail.
  CapturedText captured_output() const;
  CapturedText captured_error() const;

  // For the streams that are Stdio::Pipe: writes `input` and closes that pipe,
  // and meanwhile reads the others to their ends, so no size can deadlock. Then
  // call Join. A child that reads only part of its input is no error. After
  // kDeadlineExceeded, a call with the same input or with none goes on, and
  // nothing is lost.
  absl::StatusOr<PipedText> Communicate(
      std::string_view input = "",
      absl::Duration timeout = absl::InfiniteDuration());

  // The parent's ends of those pipes, for streaming. They block, as a new pipe
  // does, and a write after the child has gone raises SIGPIPE. The handle owns
  // them, so that no later child inherits them; do not close them.
  absl::StatusOr<int> InputFd() const;
  absl::StatusOr<int> OutputFd() const;
  absl::StatusOr<int> ErrorFd() const;
  // Gives the child the end of its input.
  void CloseInput();
  // Call this once OutputFd has become another child's input, so that this
  // child gets SIGPIPE when that one ends.
  void CloseOutput();

 protected:
  absl::Status Finish(absl::Duration timeout,
                      const internal::ValueReader* read);

 private:
  friend struct internal::ProcessAccess;
  ProcessHandle() = default;

  internal::Owned<internal::Child> child_;
  pid_t pid_ = 0;
  // The program's name, for a command.
  std::string command_;
};

template <typename T>
class Process : public ProcessHandle {
 public:
  // Blocks until the child has ended, and gives its result: a StatusOr<T>, or a
  // Status for void. It may be called again, unless the result holds an Fd or a
  // channel's end; large tensors then share memory with the first call's.
  // Besides the function's own error:
  //   kUnknown: it threw.
  //   kAborted: it died or exited first, or a command exited nonzero.
  //   kDeadlineExceeded: `timeout` passed. The child is still running.
  // FailureOf tells the last two from a function that returned those codes.
  Outcome<T> Join(absl::Duration timeout = absl::InfiniteDuration()) {
    return internal::TakeOutcome<T>([&](const internal::ValueReader* read) {
      return Finish(timeout, read);
    });
  }

 private:
  friend struct internal::Factory;
  explicit Process(ProcessHandle handle) : ProcessHandle(std::move(handle)) {}
};

namespace internal {

absl::StatusOr<ProcessHandle> LaunchCall(const Context& context,
                                         const Call& call, bool is_closure);

absl::StatusOr<size_t> WaitForAnyProcess(
    size_t count, absl::FunctionRef<const ProcessHandle*(size_t)> process_at,
    absl::Duration timeout);

template <typename T>
absl::StatusOr<Process<T>> Typed(absl::StatusOr<ProcessHandle> handle) {
  if (!handle.ok()) return handle.status();
  return Factory::Make<Process<T>>(*std::move(handle));
}

}  // namespace internal

// Launch(context, function, arguments...) starts `function(arguments...)` in a
// new process, and blocks only until that process exists.
//
// `function` is a free function or a lambda without captures. It takes up to
// ten sendable arguments (see codec.h) and returns void, absl::Status, a
// sendable T or an absl::StatusOr<T>.
template <typename Function>
absl::StatusOr<Process<ResultOf<Function>>> Launch(
    const Context& context, Function function, TINE_ARGUMENTS(Function, 0)) {
  return internal::Typed<ResultOf<Function>>(internal::LaunchCall(
      context,
      internal::MakeCall(function,
                         internal::WriterOf(TINE_FORWARDED_ARGUMENTS)),
      /*is_closure=*/false));
}

// The same for a lambda with captures, under StartMethod::kFork only. The child
// sees a snapshot of them, but for tine's own handles, which are inert there:
// pass a channel's end as an argument.
template <typename Closure>
absl::StatusOr<Process<ResultOf<Closure>>> LaunchClosure(
    const Context& context, Closure closure, TINE_ARGUMENTS(Closure, 0)) {
  static_assert(internal::SignatureOf<Closure>::kKnown,
                "The lambda must name its parameter types (no `auto`)");
  return internal::Typed<ResultOf<Closure>>(internal::LaunchCall(
      context,
      {&internal::ClosureThunk<Closure>::Run,
       reinterpret_cast<uintptr_t>(std::addressof(closure)),
       internal::WriterOf(TINE_FORWARDED_ARGUMENTS)},
      /*is_closure=*/true));
}

// Runs another program, with no shell: `arguments[0]` is its path, or a name to
// look for in the child's PATH. Uses `context.process` but not the start
// method, and needs no Init. Blocks until the program has been executed; if it
// cannot be, the error has the errno's code.
absl::StatusOr<Process<void>> LaunchCommand(const Context& context,
                                            std::vector<std::string> arguments);

// Blocks until one of `processes` is done, and gives the first such index; or
// kDeadlineExceeded. With many children, an epoll over PollableFd scales
// better.
absl::StatusOr<size_t> WaitAny(
    absl::Span<const ProcessHandle* const> processes,
    absl::Duration timeout = absl::InfiniteDuration());

template <typename T>
absl::StatusOr<size_t> WaitAny(
    const std::vector<Process<T>>& processes,
    absl::Duration timeout = absl::InfiniteDuration()) {
  return internal::WaitForAnyProcess(
      processes.size(), [&](size_t i) { return &processes[i]; }, timeout);
}

}  // namespace tine

#endif  // TINE_LAUNCHER_PROCESS_PROCESS_H_
