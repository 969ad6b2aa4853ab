#include "tine/launcher/internal/reactor/output_capture.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {

absl::StatusOr<DescriptorPtr> OutputCapture::Start(size_t limit) {
  Reactor::AssertHeld();
  TINE_RETURN_IF_ERROR(Reactor::Get().StartBackgroundThread());
  TINE_ASSIGN_OR_RETURN(const DescriptorPair ends, Descriptor::MakePipe());
  fcntl(ends[0]->get(), F_SETFL, O_NONBLOCK);
  TINE_RETURN_IF_ERROR(watch_.Start(ends[0], [this] { Read(); }));
  pipe_ = ends[0];
  limit_ = limit;
  return ends[1];
}

void OutputCapture::Read() {
  // The most that an unprivileged child can make its pipe hold.
  constexpr size_t kLargestPipe = 1 << 20;
  char chunk[16 << 10];
  for (size_t total = 0; pipe_ != nullptr && total <= kLargestPipe;) {
    const ssize_t size = read(pipe_->get(), chunk, sizeof chunk);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0) {
      watch_.Reset();
      pipe_ = nullptr;
      return;
    }
    size_t kept = std::min<size_t>(size, limit_ - text_.size());
    if (!CatchOutOfMemory([&] { text_.append(chunk, kept); }).ok()) {
      // The rest is dropped too, so that the text has no gap.
      limit_ = text_.size();
      kept = 0;
    }
    dropped_ += size - kept;
    total += size;
  }
}

void OutputCapture::Finish() {
  Reactor::AssertHeld();
  Read();
  watch_.Reset();
  pipe_ = nullptr;
}

}  // namespace tine::internal
