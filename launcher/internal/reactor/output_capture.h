// Reading what a child writes to one standard stream, for Stdio::Capture,
// CaptureTail and Prefixed.

#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_OUTPUT_CAPTURE_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_OUTPUT_CAPTURE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tine/launcher/internal/reactor/line_writer.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {

// Every method needs the reactor's lock.
class OutputCapture {
 public:
  struct Options {
    // The most bytes to keep. The rest is read and dropped, so that the child
    // never blocks on the pipe.
    size_t limit = 0;
    // Whether those are the last bytes, and not the first.
    bool keeps_tail = false;
    // If set, nothing is kept, and each line goes here after `prefix`.
    std::shared_ptr<LineWriter> lines = nullptr;
    std::string prefix = {};
  };

  // Makes a pipe, and returns the child's end.
  absl::StatusOr<DescriptorPtr> Start(Options options);
  // Reads what is left in the pipe, and closes it.
  void Finish();

  std::string_view text() const;
  size_t dropped() const { return total_ - text().size(); }

 private:
  void Listen();
  // Reads at most one full pipe, so that a child that never stops writing
  // cannot starve the reactor's other handlers.
  void Read();
  void Keep(std::string_view bytes);
  void PassOnLines(std::string_view bytes);
  void Close();

  Options options_;
  DescriptorPtr pipe_;
  Reactor::Watch watch_;
  // Stands in for the watch while the lines' stream is behind.
  Reactor::Timer pause_;
  std::string text_;
  size_t total_ = 0;
  // The start of a line whose end has yet to come.
  std::string unfinished_line_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_OUTPUT_CAPTURE_H_
