#include "tine/launcher/internal/handle/failure_status.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/fault_signals.h"

namespace tine {
namespace {

constexpr std::string_view kFailureUrl = "tine/failure";

std::string SignalName(int signal) {
  static constexpr std::pair<int, const char*> kNames[] = {
      {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"},
      {SIGILL, "ILL"},   {SIGTRAP, "TRAP"}, {SIGABRT, "ABRT"},
      {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGKILL, "KILL"},
      {SIGUSR1, "USR1"}, {SIGSEGV, "SEGV"}, {SIGUSR2, "USR2"},
      {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"},
      {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}, {SIGPROF, "PROF"},
      {SIGSYS, "SYS"}};
  for (const auto& [number, name] : kNames) {
    if (number == signal) return absl::StrCat("SIG", name);
  }
  return absl::StrCat("signal ", signal);
}

}  // namespace

// The payload is "<kind> <pid> <exit code> <signal>": text, since
// Status::ToString shows it.
std::optional<Failure> FailureOf(const absl::Status& status) {
  const std::optional<absl::Cord> payload = status.GetPayload(kFailureUrl);
  if (!payload) return std::nullopt;
  // On the stack, since a pool asks this even when memory has run out.
  char text[64] = {};
  std::copy_n(payload->char_begin(), std::min(payload->size(), sizeof text - 1),
              text);
  const char* next = text;
  const auto number = [&] {
    char* end = nullptr;
    const auto value = static_cast<int>(std::strtol(next, &end, 10));
    next = end;
    return value;
  };
  return Failure{static_cast<Failure::Kind>(number()), number(), number(),
                 number()};
}

std::string ExitInfo::ToString() const {
  return absl::StrCat(internal::DescribeExit(*this), " (CPU time ",
                      absl::FormatDuration(cpu_time), ", peak memory ",
                      peak_memory_bytes >> 20, " MiB)");
}

std::string Failure::ToString() const {
  const std::string process = absl::StrCat("process ", pid);
  if (kind == Kind::kCrashed) {
    return absl::StrCat("crashed: ", process, " ",
                        internal::DescribeExit({exit_code, signal}));
  }
  return absl::StrCat(kind == Kind::kTimedOut ? "timed out" : "cancelled",
                      pid == 0 ? "" : " in " + process);
}

namespace internal {

absl::Status FailureStatus(const Failure& failure, std::string_view message) {
  static constexpr absl::StatusCode kCodes[] = {
      absl::StatusCode::kAborted, absl::StatusCode::kDeadlineExceeded,
      absl::StatusCode::kCancelled};
  const auto kind = static_cast<int>(failure.kind);
  absl::Status status(kCodes[kind], message);
  status.SetPayload(kFailureUrl, absl::Cord(absl::StrCat(kind, " ", failure.pid,
                                                         " ", failure.exit_code,
                                                         " ", failure.signal)));
  return status;
}

absl::Status WithoutFailure(absl::Status status) {
  status.ErasePayload(kFailureUrl);
  return status;
}

bool IsFault(const absl::Status& status) {
  return IsFault(FailureOf(status).value_or(Failure()).signal);
}

std::string DescribeExit(const ExitInfo& exit) {
  if (exit.out_of_memory) return "was killed by SIGKILL for lack of memory";
  if (exit.signal != 0) return "was killed by " + SignalName(exit.signal);
  if (exit.exit_code < 0) return "ended with an unknown status";
  return absl::StrCat("exited with code ", exit.exit_code);
}

}  // namespace internal
}  // namespace tine
