#include "tine/tests/support/failing_allocations.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>

#include "gtest/gtest.h"

namespace tine::test {
namespace {

// The process in which allocations fail, or 0.
constinit std::atomic<pid_t> failing_in{0};
constinit std::atomic<int64_t> skip{0};
constinit std::atomic<int64_t> one_in{1};
constinit std::atomic<int64_t> most{0};
constinit std::atomic<uint64_t> draws{0};
constinit std::atomic<int64_t> failed{0};
constinit thread_local bool sheltered_here = false;

// SplitMix64, which needs no lock and no memory.
uint64_t Draw() {
  uint64_t x = draws += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

bool ShouldFail() {
  if (failing_in == 0 || sheltered_here || skip-- > 0 || failed >= most ||
      Draw() % one_in != 0 || failing_in != getpid()) {
    return false;
  }
  ++failed;
  return true;
}

void* TryAllocate(size_t size, std::align_val_t alignment) {
  void* memory = nullptr;
  const size_t at = std::max(static_cast<size_t>(alignment), sizeof memory);
  if (ShouldFail() || posix_memalign(&memory, at, size) != 0) return nullptr;
  return memory;
}

void* Allocate(size_t size, std::align_val_t alignment) {
  if (void* memory = TryAllocate(size, alignment)) return memory;
  throw std::bad_alloc();
}

constexpr std::align_val_t kPlain{alignof(std::max_align_t)};

}  // namespace

Shelter::Shelter(bool sheltered)
    : before_(std::exchange(sheltered_here, sheltered)) {}

Shelter::~Shelter() { sheltered_here = before_; }

void FailAllocationsFromNowOn(const AllocationFaults& faults) {
  failing_in = 0;
  skip = faults.skip;
  one_in = faults.one_in;
  most = faults.most;
  draws = faults.seed;
  failed = 0;
  failing_in = getpid();
}

FailingAllocations::FailingAllocations(const AllocationFaults& faults) {
  FailAllocationsFromNowOn(faults);
}

FailingAllocations::~FailingAllocations() { failing_in = 0; }

int64_t FailedAllocations() { return failed; }

int64_t FailEachAllocation(absl::FunctionRef<void()> scenario, int64_t most) {
  for (int64_t runs = 0;; ++runs) {
    SCOPED_TRACE(testing::Message() << "Allocation " << runs << " failed");
    const FailingAllocations failing({.skip = runs, .most = most});
    scenario();
    if (failed == 0 || testing::Test::HasFailure()) return runs;
  }
}

}  // namespace tine::test

// A sanitizer has its own version of every form, so all must be replaced.
using tine::test::Allocate;
using tine::test::kPlain;
using tine::test::TryAllocate;

// NOLINTBEGIN(readability-named-parameter)
void* operator new(size_t size) { return Allocate(size, kPlain); }
void* operator new[](size_t size) { return Allocate(size, kPlain); }
void* operator new(size_t size, std::align_val_t at) {
  return Allocate(size, at);
}
void* operator new[](size_t size, std::align_val_t at) {
  return Allocate(size, at);
}
void* operator new(size_t size, const std::nothrow_t&) noexcept {
  return TryAllocate(size, kPlain);
}
void* operator new[](size_t size, const std::nothrow_t&) noexcept {
  return TryAllocate(size, kPlain);
}
void* operator new(size_t size, std::align_val_t at,
                   const std::nothrow_t&) noexcept {
  return TryAllocate(size, at);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept {
  std::free(memory);
}
void operator delete[](void* memory, std::align_val_t) noexcept {
  std::free(memory);
}
void operator delete(void* memory, size_t, std::align_val_t) noexcept {
  std::free(memory);
}
void operator delete[](void* memory, size_t, std::align_val_t) noexcept {
  std::free(memory);
}
// NOLINTEND(readability-named-parameter)
