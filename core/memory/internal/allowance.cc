#include "tine/core/memory/internal/allowance.h"

#include <atomic>
#include <utility>

#include "tine/core/memory/internal/lease.h"
#include "tine/core/memory/internal/lease_import.h"
#include "tine/core/memory/internal/recycler.h"

namespace tine::internal {
namespace {

// A map has four tasks in flight for each worker. The rest are for buffers that
// a worker has yet to let go of, and for messages that waited on the heap.
constexpr size_t kBuffersPerWorker = 6;
// So that pools of up to eight workers stay within the default limit.
constexpr size_t kBytesPerWorker = size_t{32} << 20;

struct Totals {
  std::atomic<size_t> bytes{0};
  std::atomic<size_t> buffers{0};
};

}  // namespace

Allowance::Amounts Allowance::ForWorkers(size_t workers) {
  return {.bytes = workers * kBytesPerWorker,
          .buffers = workers * kBuffersPerWorker};
}

Allowance::Amounts Allowance::Total() {
  const Totals& totals = PerProcess<Totals>();
  return {.bytes = totals.bytes, .buffers = totals.buffers};
}

void Allowance::Set(Amounts amounts) {
  if (amounts.bytes == amounts_.bytes && amounts.buffers == amounts_.buffers) {
    return;
  }
  // A forked child's totals start at nothing.
  if (origin_.inherited()) return;
  Totals& totals = PerProcess<Totals>();
  const Amounts before = std::exchange(amounts_, amounts);
  totals.bytes += amounts.bytes - before.bytes;
  totals.buffers += amounts.buffers - before.buffers;
  if (amounts.bytes < before.bytes || amounts.buffers < before.buffers) {
    TrimBuffers(KeptBytesBudget());
    TrimImports(KeptBytesBudget());
  }
}

}  // namespace tine::internal
