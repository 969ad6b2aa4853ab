// Makes operator new throw std::bad_alloc, in a test that links this.
//
//   FailingAllocations failing({.one_in = 100});
//   auto result = Exposed([&] { return pool.Submit(&Square, 7).Get(); });
//   EXPECT_TRUE(result.ok() || absl::IsResourceExhausted(result.status()));

#ifndef TINE_TESTS_SUPPORT_FAILING_ALLOCATIONS_H_
#define TINE_TESTS_SUPPORT_FAILING_ALLOCATIONS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace tine::test {

// Which allocations fail. Sheltered ones neither fail nor count.
struct AllocationFaults {
  // This many succeed first.
  int64_t skip = 0;
  // After those, each fails with a chance of one in this many...
  int64_t one_in = 1;
  // ...until this many have failed.
  int64_t most = INT64_MAX;
  uint64_t seed = 1;
};

// Sets whether this thread's allocations are sheltered from failing, while it
// lives. A test's own threads need one, and tine's have none.
class Shelter {
 public:
  explicit Shelter(bool sheltered = true);
  Shelter(const Shelter&) = delete;
  Shelter& operator=(const Shelter&) = delete;
  ~Shelter();

 private:
  bool before_;
};

// Calls `run` without this thread's shelter.
template <typename Run>
auto Exposed(const Run& run) {
  const Shelter none(false);
  return run();
}

// While it lives, allocations fail on every thread of this process that has no
// shelter, but not in its forked children. It shelters the thread that makes
// it.
class FailingAllocations {
 public:
  explicit FailingAllocations(const AllocationFaults& faults);
  FailingAllocations(const FailingAllocations&) = delete;
  FailingAllocations& operator=(const FailingAllocations&) = delete;
  ~FailingAllocations();

 private:
  Shelter shelter_;
};

// The same with no shelter and no end, for a child. `{.most = 0}` stops it.
void FailAllocationsFromNowOn(const AllocationFaults& faults);

// How many allocations have failed since either of those last began.
int64_t FailedAllocations();

// Runs `scenario` with its first exposed allocation failing, then again with
// its second, and so on until none is left to fail, or the test has failed.
// `most` says how many fail in a row. Returns the number of runs with a
// failure.
int64_t FailEachAllocation(absl::FunctionRef<void()> scenario,
                           int64_t most = 1);

}  // namespace tine::test

#endif  // TINE_TESTS_SUPPORT_FAILING_ALLOCATIONS_H_
