#include "tine/launcher/internal/reactor/output_capture.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// A longer line is passed on in pieces, each a line of its own.
constexpr size_t kLongestLine = 64 << 10;

// How soon to try again to watch a pipe.
constexpr absl::Duration kPauseAfterFailure = absl::Milliseconds(2);

}  // namespace

absl::StatusOr<DescriptorPtr> OutputCapture::Start(Options options) {
  Reactor::AssertHeld();
  TINE_RETURN_IF_ERROR(Reactor::Get().StartBackgroundThread());
  TINE_ASSIGN_OR_RETURN(const DescriptorPair ends, Descriptor::MakePipe());
  fcntl(ends[0]->get(), F_SETFL, O_NONBLOCK);
  pipe_ = ends[0];
  options_ = std::move(options);
  Listen();
  return ends[1];
}

void OutputCapture::Listen() {
  const auto on_ready = [this] {
    Read();
    if (pipe_ && options_.lines && options_.lines->is_behind()) Listen();
  };
  watch_.Reset();
  if ((options_.lines && options_.lines->is_behind()) ||
      !watch_.Start(pipe_, on_ready).ok()) {
    pause_.Set(DeadlineAfter(options_.lines ? options_.lines->pause()
                                            : kPauseAfterFailure),
               [this] { Listen(); });
  }
}

void OutputCapture::Read() {
  // The most that an unprivileged child can make its pipe hold.
  constexpr size_t kLargestPipe = 1 << 20;
  char chunk[16 << 10];
  for (size_t total = 0; pipe_ != nullptr && total <= kLargestPipe;) {
    const ssize_t size = read(pipe_->get(), chunk, sizeof chunk);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) return Close();
    total += size;
    const std::string_view bytes(chunk, size);
    options_.lines ? PassOnLines(bytes) : Keep(bytes);
  }
}

void OutputCapture::Keep(std::string_view bytes) {
  total_ += bytes.size();
  size_t& limit = options_.limit;
  if (!options_.keeps_tail) {
    bytes = bytes.substr(0, limit - text_.size());
  } else if (text_.size() / 2 > limit) {
    text_.erase(0, text_.size() - limit);
  }
  if (CatchOutOfMemory([&] { text_.append(bytes); }).ok()) return;
  // The text must have no gap.
  if (options_.keeps_tail) {
    text_.clear();
  } else {
    limit = text_.size();
  }
}

void OutputCapture::PassOnLines(std::string_view bytes) {
  CatchOutOfMemory([&] {
    std::string text = std::exchange(unfinished_line_, {}).append(bytes);
    std::string lines;
    std::string_view rest = text;
    while (true) {
      const size_t end = rest.substr(0, kLongestLine + 1).find('\n');
      if (end == std::string_view::npos && rest.size() <= kLongestLine) break;
      const std::string_view line = rest.substr(0, std::min(end, kLongestLine));
      absl::StrAppend(&lines, options_.prefix, line, "\n");
      rest.remove_prefix(line.size() + (end == line.size() ? 1 : 0));
    }
    unfinished_line_ = rest;
    if (!lines.empty()) options_.lines->Write(lines);
  }).IgnoreError();
}

std::string_view OutputCapture::text() const {
  return std::string_view(text_).substr(text_.size() -
                                        std::min(text_.size(), options_.limit));
}

void OutputCapture::Close() {
  if (!unfinished_line_.empty()) PassOnLines("\n");
  watch_.Reset();
  pause_.Cancel();
  pipe_ = nullptr;
  options_.lines = nullptr;
}

void OutputCapture::Finish() {
  Reactor::AssertHeld();
  Read();
  Close();
}

}  // namespace tine::internal
