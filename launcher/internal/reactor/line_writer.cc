#include "tine/launcher/internal/reactor/line_writer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <map>
#include <set>

#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/quiet_write.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/witness.h"
#include "tine/launcher/internal/transport/socket_io.h"

namespace tine::internal {
namespace {

struct Unflushed {
  std::set<std::shared_ptr<LineWriter>> writers;
  bool flushes_at_exit = false;
  bool flushing_for_exit = false;
};

using WritersByFile =
    std::map<std::pair<dev_t, ino_t>, std::weak_ptr<LineWriter>>;

// A stream that polls as writable can still block, if it is a terminal or has
// another writer. O_NONBLOCK on a mere copy would change the program's own
// stream too, so a pipe or a terminal is opened anew where that is allowed.
absl::StatusOr<DescriptorPtr> OpenForLines(int stream, mode_t mode) {
  if (S_ISFIFO(mode) || isatty(stream) != 0) {
    absl::StatusOr<DescriptorPtr> own =
        Descriptor::Reopen(OnFork::kClose, "open the parent's stream", stream,
                           O_WRONLY | O_NONBLOCK | O_NOCTTY);
    if (own.ok()) return own;
  }
  return Descriptor::Duplicate(OnFork::kClose, stream);
}

}  // namespace

absl::StatusOr<std::shared_ptr<LineWriter>> LineWriter::For(int stream) {
  Reactor::AssertHeld();
  struct stat file{};
  if (fstat(stream, &file) != 0) return ErrnoError(errno, "inspect a stream");
  WritersByFile& writers = PerProcess<WritersByFile>();
  std::erase_if(writers, [](auto& entry) { return entry.second.expired(); });
  std::weak_ptr<LineWriter>& known = writers[{file.st_dev, file.st_ino}];
  std::shared_ptr<LineWriter> writer = known.lock();
  // A file takes each line whole, and its streams may be at different offsets.
  if (writer != nullptr && !S_ISREG(file.st_mode)) return writer;
  TINE_ASSIGN_OR_RETURN(DescriptorPtr own, OpenForLines(stream, file.st_mode));
  known = writer = std::make_shared<LineWriter>(std::move(own));
  return writer;
}

void LineWriter::Write(std::string_view lines) {
  Reactor::AssertHeld();
  Unflushed& unflushed = PerProcess<Unflushed>();
  // Children that go on printing would put off the exit for ever.
  if (unflushed.flushing_for_exit) return;
  if (!unflushed.flushes_at_exit) {
    unflushed.flushes_at_exit = std::atexit(&FlushAllAtExit) == 0;
  }
  waiting_.reserve(waiting_.size() + lines.size());
  unflushed.writers.insert(shared_from_this());
  waiting_.append(lines);
  Flush();
}

void LineWriter::Flush() {
  CheckWitness();
  std::string_view rest = waiting_;
  while (!rest.empty() && WaitFor(stream_->get(), POLLOUT, Deadline())) {
    // A writable pipe takes this much whole, with no wait, and with no other
    // writer's bytes in between.
    std::string_view part = rest.substr(0, PIPE_BUF);
    if (const size_t end = part.rfind('\n'); end != std::string_view::npos) {
      part = part.substr(0, end + 1);
    }
    const ssize_t size = WriteWithoutSigpipe(stream_->get(), part);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) break;
    // What a closed or failing stream cannot take is dropped.
    rest.remove_prefix(size < 0 ? rest.size() : size);
  }
  if (stream_->get() < 0) rest = {};
  if (rest.size() < waiting_.size()) pause_ = kShortestPause;
  waiting_.erase(0, waiting_.size() - rest.size());
  if (!waiting_.empty()) {
    return retry_.Set(DeadlineAfter(pause_), [this] {
      pause_ = std::min(2 * pause_, kLongestPause);
      Flush();
    });
  }
  retry_.Cancel();
  PerProcess<Unflushed>().writers.erase(shared_from_this());
}

void LineWriter::FlushAllAtExit() {
  Reactor::Lock lock = Reactor::Acquire();
  Unflushed& unflushed = PerProcess<Unflushed>();
  unflushed.flushing_for_exit = true;
  Reactor::Get().RunUntil(
      lock, [&] { return unflushed.writers.empty(); }, kNever);
  unflushed.flushing_for_exit = false;
}

}  // namespace tine::internal
