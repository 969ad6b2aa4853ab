// A process's trace, as events of the Chrome trace format. Its pools share it,
// and use it only with the reactor's lock.

#ifndef TINE_LAUNCHER_INTERNAL_TRACE_TIMELINE_H_
#define TINE_LAUNCHER_INTERNAL_TRACE_TIMELINE_H_

#include <cstddef>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tine/launcher/internal/trace/trace_file.h"
#include "tine/launcher/internal/trace/worker_log.h"
#include "tine/serialization/internal/sent_bytes.h"

namespace tine::internal {

// A row of the timeline, and the group of rows that it is in. The format calls
// them a thread and a process.
struct Track {
  int group = 0;
  int row = 0;
};

// A name or a message as a JSON string, cut short enough for an event.
std::string QuoteForTrace(std::string_view text);

class Timeline {
 public:
  static constexpr size_t kLargestFile = 256 << 20;

  // The one that TINE_TRACE names, or null if that is not set.
  static absl::StatusOr<std::shared_ptr<Timeline>> FromEnvironment();

  explicit Timeline(TraceFile file);

  // Calls `add_events`, unless the trace has ended. If that runs out of memory,
  // the trace gets a mark and the pool's work goes on.
  template <typename AddEvents>
  void Record(const AddEvents& add_events) {
    if (file_.ended()) return;
    try {
      add_events();
    } catch (const std::bad_alloc&) {
      file_.AddMark("events lost", "Out of memory");
    }
    file_.Flush();
  }

  // Call the rest within Record. `name` is a JSON string, and `arguments` are
  // the members of a JSON object.

  Track AddPool();
  Track AddWorker(Track pool, int index);
  void AddSpan(Track track, std::string_view category, std::string_view name,
               TraceTime start, TraceTime end, std::string_view arguments);
  void AddInstant(Track track, std::string_view category, std::string_view name,
                  std::string_view arguments);
  void AddCounter(Track track, std::string_view name,
                  std::string_view arguments);
  // Brings the counter of bytes up to date with what this process has sent, and
  // with `by_worker` more.
  void CountBytes(SentBytes by_worker = {});

 private:
  void AddName(Track track, std::string_view kind, std::string_view name);

  TraceFile file_;
  int last_row_;
  int pools_ = 0;
  const SentBytes before_ = CountedSentBytes();
  SentBytes by_workers_;
  SentBytes shown_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRACE_TIMELINE_H_
