#include "tine/launcher/internal/trace/worker_log.h"

#include <sys/mman.h>

#include <atomic>
#include <chrono>

#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

TraceTime TraceNow() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

struct WorkerLog::Layout {
  struct Slot {
    // One more than the entry's place in the log, once `sequence` and `start`
    // are valid; and once the rest is.
    std::atomic<uint64_t> begun;
    std::atomic<uint64_t> ended;
    uint64_t sequence;
    TraceTime start;
    TraceTime end;
    uint64_t failed;
  };

  std::atomic<TraceTime> started;
  std::atomic<TraceTime> ready;
  std::atomic<uint64_t> bytes_copied;
  std::atomic<uint64_t> bytes_shared;
  Slot slots[kCapacity];
};

absl::StatusOr<DescriptorPtr> WorkerLog::CreateFile() {
  return CreateReservedFile("tine-trace", sizeof(Layout));
}

absl::StatusOr<WorkerLog> WorkerLog::Open(const Descriptor& file) {
  TINE_ASSIGN_OR_RETURN(Mapping mapping,
                        Mapping::Create(file.get(), sizeof(Layout),
                                        PROT_READ | PROT_WRITE, MAP_SHARED));
  return WorkerLog(std::move(mapping));
}

WorkerLog::Layout& WorkerLog::shared() const {
  return *reinterpret_cast<Layout*>(mapping_.data());
}

void WorkerLog::NoteStarted() {
  StartCountingSentBytes();
  inherited_ = CountedSentBytes();
  shared().started = TraceNow();
}

void WorkerLog::NoteReady() { shared().ready = TraceNow(); }

void WorkerLog::BeginTask(uint64_t sequence) {
  Layout::Slot& slot = shared().slots[count_ % kCapacity];
  slot.sequence = sequence;
  slot.start = TraceNow();
  slot.begun.store(count_ + 1, std::memory_order_release);
}

void WorkerLog::EndTask(bool ok) {
  Layout& log = shared();
  Layout::Slot& slot = log.slots[count_ % kCapacity];
  slot.end = TraceNow();
  slot.failed = ok ? 0 : 1;
  const SentBytes sent = CountedSentBytes() - inherited_;
  log.bytes_copied.store(sent.copied, std::memory_order_relaxed);
  log.bytes_shared.store(sent.shared, std::memory_order_relaxed);
  slot.ended.store(++count_, std::memory_order_release);
}

TraceTime WorkerLog::started() const { return shared().started; }

TraceTime WorkerLog::ready() const { return shared().ready; }

SentBytes WorkerLog::sent() const {
  return {.copied = shared().bytes_copied, .shared = shared().bytes_shared};
}

std::optional<WorkerLog::Entry> WorkerLog::Take(bool worker_is_dead) {
  const Layout::Slot& slot = shared().slots[count_ % kCapacity];
  const bool ended = slot.ended == count_ + 1;
  if (!ended && !(worker_is_dead && slot.begun == count_ + 1)) {
    return std::nullopt;
  }
  ++count_;
  if (!ended) return Entry{slot.sequence, slot.start, TraceNow()};
  return Entry{slot.sequence, slot.start, slot.end,
               slot.failed != 0 ? Outcome::kError : Outcome::kOk};
}

}  // namespace tine::internal
