// Several processes that run one function, and succeed or fail together.
//
//   int Work(tine::Rank rank, int base) { return base + rank.index; }
//
//   auto group = tine::LaunchGroup(context, 4, &Work, 10);
//   absl::StatusOr<std::vector<int>> results = group->Join();
//
// The first rank to fail stops the rest, whether or not anyone is waiting.
// Every call is thread-safe, except moving or destroying a group that is in
// use.

#ifndef TINE_LAUNCHER_GROUP_GROUP_H_
#define TINE_LAUNCHER_GROUP_GROUP_H_

#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tine/launcher/group/internal/parent/group_control.h"
#include "tine/launcher/group/rank.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/process.h"
#include "tine/serialization/internal/wire.h"

namespace tine {

struct GroupOptions {
  int size = 1;
  // Between SIGTERM and SIGKILL, when a failure or the destructor stops ranks.
  absl::Duration grace = kDefaultGrace;
};

template <typename T>
class Group {
 public:
  Group(Group&& other) noexcept = default;
  Group& operator=(Group&& other) noexcept {
    Group taken(std::move(other));
    std::swap(processes_, taken.processes_);
    control_.Swap(taken.control_);
    return *this;
  }
  // Blocks, as Stop does.
  ~Group() = default;

  // By rank: for pids, exit reports, captured output and single results.
  absl::Span<Process<T>> processes() { return absl::MakeSpan(processes_); }

  // Blocks until every rank has ended. Gives their results by rank, as a
  // StatusOr<std::vector<T>>, or a Status for void. Errors:
  //   The first failure, as Process::Join gives it, after "Rank 2 of 4: ".
  //   kCancelled: Stop ended ranks before any had failed.
  //   kDeadlineExceeded: `timeout` passed. The group is still running.
  auto Join(absl::Duration timeout = absl::InfiniteDuration()) {
    if constexpr (std::is_void_v<T>) {
      return control_.Wait(timeout, [] { return absl::OkStatus(); });
    } else {
      std::optional<std::vector<T>> results(std::in_place);
      absl::Status status =
          control_.Wait(timeout, [&] { return Collect(*results); });
      return internal::ValueOrError(std::move(status), results);
    }
  }

  // Whether every rank has ended, and whose failure Join reports. Neither
  // blocks.
  bool done() const { return control_.done(); }
  std::optional<int> failed_rank() const { return control_.failed_rank(); }

  // Sends every rank SIGTERM, and SIGKILL after `grace`. Blocks until all have
  // ended.
  absl::Status Stop(absl::Duration grace = kDefaultGrace) {
    return control_.Stop(grace, /*wait=*/true);
  }
  // The same without blocking.
  absl::Status RequestStop(absl::Duration grace = kDefaultGrace) {
    return control_.Stop(grace, /*wait=*/false);
  }

  // A descriptor for poll or epoll that is readable once done() is true, and
  // stays so. The group owns it; do not read or close it.
  absl::StatusOr<int> PollableFd() const { return control_.PollableFd(); }

 private:
  friend struct internal::Factory;
  explicit Group(internal::LaunchedRanks launched)
      : control_(std::move(launched.control)) {
    for (ProcessHandle& handle : launched.handles) {
      processes_.push_back(
          internal::Factory::Make<Process<T>>(std::move(handle)));
    }
  }

  template <typename Results>
  absl::Status Collect(Results& results) {
    // First, since some results can be taken only once.
    results.reserve(processes_.size());
    for (Process<T>& process : processes_) {
      absl::StatusOr<T> result = process.Join();
      if (!result.ok()) return result.status();
      results.push_back(*std::move(result));
    }
    return absl::OkStatus();
  }

  std::vector<Process<T>> processes_;
  // Last, so that it is destroyed first and all ranks share one grace period.
  internal::GroupControl control_;
};

// LaunchGroup(context, size or options, function, arguments...) starts
// `function(rank, arguments...)` in `size` new processes, and blocks only until
// they exist. If one cannot be started, none is left.
//
// `function` is as for Launch, and takes a Rank first. Unless the options or
// the environment give a thread count, the ranks divide the CPUs among them.
template <typename Function>
absl::StatusOr<Group<ResultOf<Function>>> LaunchGroup(
    const Context& context, GroupOptions options, Function function,
    TINE_ARGUMENTS(Function, 1)) {
  static_assert(
      std::is_same_v<std::remove_cvref_t<internal::Argument<Function, 0>>,
                     Rank>,
      "A group's function takes a tine::Rank first");
  Rank rank{.size = options.size};
  // As lvalues: every rank needs them, so none may be handed over.
  const auto arguments =
      internal::WriterOf(rank, a0, a1, a2, a3, a4, a5, a6, a7, a8, a9);
  using Typed = Group<ResultOf<Function>>;
  std::optional<Typed> group;
  absl::Status status = internal::LaunchRanks(
      context, options.grace, internal::MakeCall(function, arguments), rank,
      [&](internal::LaunchedRanks launched) {
        group.emplace(internal::Factory::Make<Typed>(std::move(launched)));
      });
  return internal::ValueOrError(std::move(status), group);
}

template <typename Function>
absl::StatusOr<Group<ResultOf<Function>>> LaunchGroup(
    const Context& context, int size, Function function,
    TINE_ARGUMENTS(Function, 1)) {
  return LaunchGroup(context, GroupOptions{.size = size}, function,
                     TINE_FORWARDED_ARGUMENTS);
}

}  // namespace tine

#endif  // TINE_LAUNCHER_GROUP_GROUP_H_
