// One worker's part of the timeline. It joins what the pool sent with the times
// in the worker's log. Every method needs the reactor's lock, and only Create
// and the constructor throw.

#ifndef TINE_LAUNCHER_INTERNAL_TRACE_WORKER_TRACE_H_
#define TINE_LAUNCHER_INTERNAL_TRACE_WORKER_TRACE_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/internal/trace/pool_trace.h"
#include "tine/launcher/internal/trace/timeline.h"
#include "tine/launcher/internal/trace/worker_log.h"

namespace tine::internal {

class WorkerTrace {
 public:
  // For a worker that is about to start, with a WorkerLog in `log_file`.
  static absl::StatusOr<std::unique_ptr<WorkerTrace>> Create(
      PoolTrace& pool, int index, const Descriptor& log_file);

  WorkerTrace(std::shared_ptr<Timeline> timeline, Track track, WorkerLog log);

  // The worker was sent `count` tasks, whose sequence numbers and ids count up.
  void OnSent(uint64_t sequence, size_t count, uint64_t id,
              std::string_view name);
  // It was sent one item of the batch that has that sequence number.
  void OnBatchItemSent(uint64_t sequence, uint64_t id, std::string_view name);

  // Adds what the worker has finished. Call it whenever results are taken.
  void Collect(pid_t pid);
  void OnTimeout();
  // `crash` is OK if the worker ended as the pool wished.
  // `running` is the task that the pool takes it to have died in.
  void OnExit(pid_t pid, const absl::Status& crash,
              std::optional<uint64_t> running);

 private:
  struct Sent {
    uint64_t sequence;
    size_t count;
    uint64_t id;
    // As a JSON string.
    std::string name;
    bool in_batch;
  };

  enum class Stage : uint8_t { kStarting, kSettingUp, kReady };

  void AddLogged(pid_t pid, bool worker_is_dead);
  void AddStartAndSetup(pid_t pid, bool worker_is_dead);
  void AddTask(const WorkerLog::Entry& entry);
  // `time` from the log, but in order and not in the future.
  TraceTime Advance(TraceTime time);

  const std::shared_ptr<Timeline> timeline_;
  const Track track_;
  WorkerLog log_;
  // In order of sequence. Those that the pool took back never show in the log,
  // and are dropped when a later one does.
  std::deque<Sent> sent_;
  // One past the last sequence number that was added.
  uint64_t next_sequence_ = 0;
  Stage stage_ = Stage::kStarting;
  TraceTime last_time_ = TraceNow();
  SentBytes bytes_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRACE_WORKER_TRACE_H_
