#include "tine/launcher/channel/internal/receiving.h"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tine/core/os/internal/cancellation.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/channel/internal/turn_lock.h"
#include "tine/launcher/internal/transport/socket_io.h"
#include "tine/serialization/internal/flat_coder.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {
namespace {

// After a sleep this long with no news, a receiver sleeps on the socket, which
// tells of a sender's death, and so needs no limit.
constexpr std::chrono::milliseconds kPause(10);

absl::Status Watch(const DescriptorPtr& epoll, int fd, uint32_t events) {
  epoll_event event{.events = events, .data = {}};
  if (epoll_ctl(epoll->get(), EPOLL_CTL_ADD, fd, &event) == 0) {
    return absl::OkStatus();
  }
  return ErrnoError(errno, "watch a channel");
}

absl::Status DecodeBody(std::string_view body, ValueReader read) {
  if (IsFlat(body)) return FlatDecoder(body).Run(read);
  return DecodeMessage({.body = std::string(body)}, read);
}

}  // namespace

absl::Status Receiving::Receive(ValueReader read, Patience patience) {
  // Nothing else on the ring's path is a cancellation point.
  pthread_testcancel();
  Arrival arrival;
  bool slept = false;
  const absl::Status taken = Take(arrival, patience, slept);
  SharedState& state = shared();
  if (!absl::IsUnavailable(taken)) state.for_room.Ring();
  if (slept &&
      (state.ring.size() > 0 || (state.ring.closed() && SocketIsReadable()))) {
    state.for_message.Ring();
  }
  if (shows_backlog_) UpdateBacklogFlag();
  TINE_RETURN_IF_ERROR(taken);

  std::vector<Frame>& frames = arrival.frames;
  if (frames.empty()) {
    return AsMessageError(DecodeBody(arrival.record.body(), read));
  }
  UnpackHandles(absl::MakeSpan(frames), parts().socket, SocketKind::kChannel);
  const absl::StatusOr<Message>& message = frames[0].message;
  return AsMessageError(message.ok() ? DecodeMessage(*message, read)
                                     : message.status());
}

absl::Status Receiving::Take(Arrival& arrival, Patience& patience,
                             bool& slept) {
  SharedState& state = shared();
  if (patience.may_block() && state.ring.HasCaughtUp()) LetMessagesGather();
  // While the ring is open, the socket can only tell of the end. It is asked
  // about that before a sleep or a refusal, and not before a spin.
  for (bool spins = true;;) {
    TINE_ASSIGN_OR_RETURN(Found found, TakeFromRing(arrival));
    if (found == Found::kMessage) return absl::OkStatus();
    const bool gives_up = patience.spent();
    const uint64_t seen = News();
    spins = spins && !gives_up && !state.for_message.has_sleepers();
    if (state.ring.closed() || (!spins && SocketIsReadable())) {
      TINE_ASSIGN_OR_RETURN(found, TakeFromSocket(arrival));
    }
    if (found == Found::kEnd) {
      state.for_message.RingForAll();
      return absl::OutOfRangeError("The channel has ended: no sender is left");
    }
    if (found == Found::kMessage) return absl::OkStatus();
    if (found == Found::kLookAgain || state.ring.size() > 0) continue;
    if (gives_up) return patience.GaveUp("empty");

    const auto has_news = [&] { return News() != seen; };
    if (spins) {
      spins = spinner_.Until(has_news);
      continue;
    }
    slept = true;
    if (!state.for_message.SleepUnless(has_news, kPause, patience.deadline()) &&
        !has_news()) {
      // Without an epoll instance, the sleeps with a limit go on.
      CatchOutOfMemory([&] {
        SleepOnSocket(patience.deadline());
      }).IgnoreError();
    }
  }
}

// Each look at the ring takes a cache line from its writer, so a receiver on
// the heels of a stream slows it severalfold. It holds back for as long as that
// finds several messages, and not so many that the sender would have to wait.
void Receiving::LetMessagesGather() {
  constexpr int kMostPauses = 64;
  const int pauses = pauses_to_gather_.load(std::memory_order_relaxed);
  Pause(pauses);
  const size_t count = shared().ring.size();
  const bool gains = count > (pauses == 0 ? 0U : 1U) &&
                     std::cmp_less(2 * count, parts().quota.capacity);
  pauses_to_gather_.store(
      gains ? std::min(2 * pauses + 8, kMostPauses) : pauses / 2,
      std::memory_order_relaxed);
}

absl::StatusOr<Receiving::Found> Receiving::TakeFromRing(Arrival& arrival) {
  SharedState& state = shared();
  std::optional<TurnLock> turn;
  if (state.ballast > 0 && state.ring.size() > 0) {
    // Receivers take turns here, since a second one that saw the same ballast
    // could take the message behind it ahead of those in the ring.
    turn.emplace(socket(), kNever);
    if (state.ring.size() > 0 && NextFrameIs(FrameType::kBallast, socket())) {
      TINE_ASSIGN_OR_RETURN(const Found found, ReadPacket(arrival));
      if (found == Found::kMessage) return found;
    }
  }
  const Ring::Taken taken = state.ring.Take(arrival.record);
  if (taken == Ring::Taken::kDamaged) {
    return absl::DataLossError(
        "A process overwrote the channel's memory, and the messages that "
        "waited there are lost. Look for a stray write, as with "
        "AddressSanitizer");
  }
  return taken == Ring::Taken::kYes ? Found::kMessage : Found::kNothing;
}

absl::StatusOr<Receiving::Found> Receiving::TakeFromSocket(Arrival& arrival) {
  SharedState& state = shared();
  auto* const mark = std::ranges::find_if(
      state.socket_readers,
      [this](ProcessMark& each) { return each.TryTake(process_name_); });
  const bool marked = mark != state.socket_readers.end();
  if (!marked) ++state.more_socket_readers;
  const absl::Cleanup unmark = [&] {
    if (marked) return mark->Release();
    --state.more_socket_readers;
  };
  // Fails a reopening that began before the mark.
  state.ring.Close();
  if (state.ring.size() > 0) return Found::kLookAgain;
  return ReadPacket(arrival);
}

absl::StatusOr<Receiving::Found> Receiving::ReadPacket(Arrival& arrival) {
  std::vector<Frame>& frames = arrival.frames;
  TINE_ASSIGN_OR_RETURN(const Received received, TryReceive(socket(), frames));
  if (received == Received::kEnd) return Found::kEnd;
  if (received == Received::kNothingYet) return Found::kNothing;
  if (frames.size() == 1 && frames[0].type == FrameType::kItem) {
    return Found::kMessage;
  }
  if (frames.size() != 1 || frames[0].type != FrameType::kBallast) {
    return absl::DataLossError("A peer sent a malformed packet");
  }
  --shared().ballast;
  frames.clear();
  return Found::kLookAgain;
}

bool Receiving::SocketIsReadable() const {
  // A thread that has taken a message must not be cancelled here.
  const DeferCancellation defer;
  return WaitFor(socket(), POLLIN, Deadline());
}

uint64_t Receiving::News() const {
  const SharedState& state = shared();
  return state.ring.written() + state.packets + state.closings;
}

// poll() would sleep on if another receiver took the packet first, and so miss
// the ring's reopening. The socket is always writable, so with EPOLLOUT each
// packet is reported, even one that is gone.
void Receiving::SleepOnSocket(Deadline deadline) {
  const absl::StatusOr<DescriptorPtr> epoll = MakeEpoll();
  if (!epoll.ok() ||
      !Watch(*epoll, socket(), EPOLLIN | EPOLLOUT | EPOLLET).ok()) {
    return;
  }
  epoll_event event{};
  epoll_wait((*epoll)->get(), &event, 1, 0);
  SharedState& state = shared();
  ++state.socket_sleeps;
  state.ring.Close();
  if (state.ring.size() > 0 || SocketIsReadable()) return;
  epoll_wait((*epoll)->get(), &event, 1, MillisecondsUntil(deadline));
}

absl::StatusOr<int> Receiving::PollableFd() {
  const std::lock_guard lock(polling_mutex_);
  if (both_) return both_->get();
  SharedState& state = shared();
  state.polled = 1;
  state.ring.Close();
  gave_socket_ = gave_socket_ || state.ring.size() == 0;
  if (gave_socket_) return socket();
  TINE_ASSIGN_OR_RETURN(DescriptorPtr both, MakeEpoll());
  TINE_ASSIGN_OR_RETURN(backlog_, MakeEventFd(/*readable=*/true));
  TINE_RETURN_IF_ERROR(Watch(both, socket(), EPOLLIN));
  TINE_RETURN_IF_ERROR(Watch(both, backlog_->get(), EPOLLIN));
  both_ = std::move(both);
  shows_backlog_ = true;
  UpdateBacklogFlag();
  return both_->get();
}

void Receiving::UpdateBacklogFlag() {
  if (shared().ring.size() > 0 || !shows_backlog_.exchange(false)) return;
  const DeferCancellation defer;
  eventfd_t ignored = 0;
  eventfd_read(backlog_->get(), &ignored);
}

}  // namespace tine::internal
