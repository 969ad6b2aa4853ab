#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_OUTPUT_CAPTURE_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_OUTPUT_CAPTURE_H_

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {

// Collects what a child writes to one stream. Use it under the reactor's lock.
class OutputCapture {
 public:
  // Returns the end for the child. Output past `limit` is read and dropped, so
  // that the child never blocks on it.
  absl::StatusOr<DescriptorPtr> Start(size_t limit);
  // Reads what is left, and stops.
  void Finish();

  const std::string& text() const { return text_; }
  size_t dropped() const { return dropped_; }

 private:
  // Reads at most one pipeful, so that a flood starves nothing else.
  void Read();

  DescriptorPtr pipe_;
  Reactor::Watch watch_;
  size_t limit_ = 0;
  std::string text_;
  size_t dropped_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_OUTPUT_CAPTURE_H_
