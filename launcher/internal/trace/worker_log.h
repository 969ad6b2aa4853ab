// The memory in which a traced worker notes when it did what. Only the worker
// knows when a task started, and only its pool writes the trace, so a worker's
// death tears nothing and the task that it died in is still known.

#ifndef TINE_LAUNCHER_INTERNAL_TRACE_WORKER_LOG_H_
#define TINE_LAUNCHER_INTERNAL_TRACE_WORKER_LOG_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/serialization/internal/sent_bytes.h"

namespace tine::internal {

// The monotonic clock in nanoseconds, which all processes share.
using TraceTime = int64_t;
TraceTime TraceNow();

class WorkerLog {
 public:
  // The most tasks that may start between two readings by the pool.
  static constexpr uint64_t kCapacity = 1024;

  enum class Outcome : uint8_t { kUnfinished, kOk, kError };

  struct Entry {
    // The task's number among those sent to the worker.
    uint64_t sequence = 0;
    TraceTime start = 0;
    TraceTime end = 0;
    Outcome outcome = Outcome::kUnfinished;
  };

  static absl::StatusOr<DescriptorPtr> CreateFile();
  static absl::StatusOr<WorkerLog> Open(const Descriptor& file);

  // The worker calls these, in this order, and the last two for each task.
  void NoteStarted();
  void NoteReady();
  void BeginTask(uint64_t sequence);
  void EndTask(bool ok);

  // The pool calls the rest. A task's bug may have overwritten what they give.

  // 0 until it has happened.
  TraceTime started() const;
  TraceTime ready() const;
  // What the worker has sent, as of the end of its last task.
  SentBytes sent() const;
  // Takes the oldest task that has ended; or, if the worker is dead, that
  // began.
  std::optional<Entry> Take(bool worker_is_dead);

 private:
  struct Layout;

  explicit WorkerLog(Mapping mapping) : mapping_(std::move(mapping)) {}
  Layout& shared() const;

  Mapping mapping_;
  // How many entries this side has written, or taken.
  uint64_t count_ = 0;
  // What a forked worker's count of sent bytes began at.
  SentBytes inherited_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRACE_WORKER_LOG_H_
