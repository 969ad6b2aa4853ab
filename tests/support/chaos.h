// Runs a test while its processes are killed, stopped and continued, and its
// allocations fail, all at random; then checks that nothing has leaked.
//
//   RunWithChaos({}, [&](Chaos& chaos) {
//     while (!chaos.done()) {
//       auto result = Exposed([&] { return Work(chaos.child_faults()); });
//       EXPECT_TRUE(result.ok() || IsInjected(result.status()));
//     }
//   });
//
// TINE_SOAK_FAULTS=N makes each such test go on until it has injected N faults.

#ifndef TINE_TESTS_SUPPORT_CHAOS_H_
#define TINE_TESTS_SUPPORT_CHAOS_H_

#include <sys/types.h>

#include <cstdint>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "tine/tests/support/board.h"
#include "tine/tests/support/failing_allocations.h"  // IWYU pragma: export

namespace tine::test {

struct ChaosOptions {
  // How many faults to inject, unless TINE_SOAK_FAULTS is set. At least a third
  // of them are signals.
  int64_t faults = 400;
  uint64_t seed = 1;
  // The mean time between two signals. Each goes to a descendant of this
  // process: a child, a forkserver or a template, or a child of those.
  absl::Duration pause = absl::Milliseconds(4);
  // One signal in this many is SIGKILL, and the rest SIGSTOP. 0 means none.
  int signals_per_kill = 4;
  // A stopped process is continued within this time.
  absl::Duration longest_stop = absl::Milliseconds(10);
  // Whether forkservers and templates are killed too, and not only stopped.
  bool kills_servers = true;
  // One allocation in this many fails. 0 means none.
  int64_t allocations_per_parent_failure = 2000;
  int64_t allocations_per_child_failure = 2000;
};

// What a child needs for its allocations to fail too. It can be sent.
struct ChildFaults {
  // The first call in a process makes its allocations fail from then on, on
  // threads with no Shelter. Each call adds the failures since the last to the
  // count that the parent prints, so call it for each piece of work.
  void Apply() const;

  Board counts;
  int64_t one_in = 0;
  uint64_t seed = 0;
  static constexpr auto kTineFields = std::tuple(
      &ChildFaults::counts, &ChildFaults::one_in, &ChildFaults::seed);
};

// Thread-safe.
class Chaos {
 public:
  // Whether enough faults have been injected. No more signals are then sent,
  // and no more of this process's allocations fail. If no thread calls this for
  // kPatience before then, the test is taken to hang, and aborts.
  virtual bool done() = 0;
  virtual const ChildFaults& child_faults() const = 0;
  // Whether that process was sent SIGKILL.
  virtual bool Killed(pid_t pid) const = 0;

 protected:
  ~Chaos() = default;
};

// Calls `scenario` twice, on a sheltered thread (see failing_allocations.h).
// The first run has no faults, is done at its second call of done(), and opens
// what tine keeps open for good. The second must end with no more descriptors,
// shared mappings or processes than the first did. Prints how many faults there
// were of each kind.
void RunWithChaos(const ChaosOptions& options,
                  absl::FunctionRef<void(Chaos&)> scenario);

// Whether a fault accounts for the error: kResourceExhausted, or kAborted
// unless a process ended in another way than by SIGKILL.
bool IsInjected(const absl::Status& error);

}  // namespace tine::test

#endif  // TINE_TESTS_SUPPORT_CHAOS_H_
