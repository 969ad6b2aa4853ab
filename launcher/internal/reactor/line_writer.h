// Writes children's lines to one of the parent's streams, for Stdio::Prefixed,
// without ever blocking the reactor.

#ifndef TINE_LAUNCHER_INTERNAL_REACTOR_LINE_WRITER_H_
#define TINE_LAUNCHER_INTERNAL_REACTOR_LINE_WRITER_H_

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/internal/reactor/reactor.h"

namespace tine::internal {

// Its methods need the reactor's lock. Lines that the stream cannot take yet
// wait here, and keep the writer alive. The program's exit waits for them.
class LineWriter : public std::enable_shared_from_this<LineWriter> {
 public:
  // A writer for the parent's `stream`. All users of one pipe or terminal get
  // the same, since a long line may go there in pieces.
  static absl::StatusOr<std::shared_ptr<LineWriter>> For(int stream);

  explicit LineWriter(DescriptorPtr stream) : stream_(std::move(stream)) {}

  // `lines` ends with a newline. If this throws, it has taken none of them.
  void Write(std::string_view lines);
  // Whether so much waits that the children should be held up.
  bool is_behind() const { return waiting_.size() > (size_t{256} << 10); }
  // When to look again at a full stream. It grows while the stream takes
  // nothing, as behind a pager.
  absl::Duration pause() const { return pause_; }

 private:
  static constexpr absl::Duration kShortestPause = absl::Milliseconds(2);
  static constexpr absl::Duration kLongestPause = absl::Milliseconds(250);

  static void FlushAllAtExit();
  // Writes what the stream takes at once.
  void Flush();

  DescriptorPtr stream_;
  std::string waiting_;
  absl::Duration pause_ = kShortestPause;
  Reactor::Timer retry_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_REACTOR_LINE_WRITER_H_
