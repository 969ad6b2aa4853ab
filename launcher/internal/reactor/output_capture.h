// Collecting what a child writes to one standard stream, for Stdio::Capture.

#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_OUTPUT_CAPTURE_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_OUTPUT_CAPTURE_H_

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {

// Every method needs the reactor's lock.
class OutputCapture {
 public:
  // Makes a pipe, and returns the child's end. Output past `limit` bytes is
  // read and dropped, so that the child never blocks on the pipe.
  absl::StatusOr<DescriptorPtr> Start(size_t limit);
  // Reads what is left in the pipe, and closes it.
  void Finish();

  const std::string& text() const { return text_; }
  size_t dropped() const { return dropped_; }

 private:
  // Reads at most one full pipe, so that a child that never stops writing
  // cannot starve the reactor's other handlers.
  void Read();

  DescriptorPtr pipe_;
  Reactor::Watch watch_;
  size_t limit_ = 0;
  std::string text_;
  size_t dropped_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_OUTPUT_CAPTURE_H_
