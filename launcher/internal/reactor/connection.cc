#include "tine/launcher/internal/reactor/connection.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/witness.h"
#include "tine/launcher/internal/transport/socket_io.h"

namespace tine::internal {

absl::StatusOr<DescriptorPtr> Connection::Open() {
  Reactor::AssertHeld();
  Close();
  spare_frames_.reserve(1);
  TINE_ASSIGN_OR_RETURN(const DescriptorPair ends,
                        Descriptor::MakeSocketPair());
  socket_ = ends[0];
  return ends[1];
}

absl::Status Connection::Listen() {
  Reactor::AssertHeld();
  if (!is_open()) return absl::OkStatus();
  TINE_RETURN_IF_ERROR(watch_.Start(socket_, [this] {
    if (!outbox_.empty()) Flush();
    ReadPacket();
  }));
  if (!outbox_.empty()) Flush();
  return absl::OkStatus();
}

bool Connection::PeerIsThere() const {
  return is_open() && !WaitFor(socket_->get(), 0, Clock::now());
}

absl::Status Connection::Send(Packet packet) {
  Reactor::AssertHeld();
  if (!is_open()) return absl::OkStatus();
  TINE_RETURN_IF_ERROR(
      CatchOutOfMemory([&] { outbox_.push_back(std::move(packet)); }));
  if (outbox_.size() > 1) return absl::OkStatus();
  CheckWitness();
  Flush();
  return absl::OkStatus();
}

void Connection::Flush() {
  absl::StatusOr<Sent> sent = Sent::kYes;
  while (!outbox_.empty()) {
    sent = TrySend(socket_->get(), outbox_.front());
    // What a dead child cannot take is dropped; its exit tells the rest.
    if (!sent.ok() || *sent == Sent::kFull || *sent == Sent::kCongested) break;
    outbox_.pop_front();
    give_up_ = kNever;
  }
  watch_.SetWantsWrite(sent.ok() && *sent == Sent::kFull);
  if (sent.ok() && *sent == Sent::kCongested) {
    give_up_ = std::min(give_up_, DeadlineAfter(kCongestionLimit));
    if (Clock::now() >= give_up_) sent = CongestionError();
    retry_.Set(DeadlineAfter(kCongestionPause), [this] { Flush(); });
  }
  if (!sent.ok()) {
    send_error_ = sent.status();
    retry_.Set(Clock::now(), [this] { End(send_error_); });
  }
  if (!outbox_.empty()) Reactor::Get().StartBackgroundThread().IgnoreError();
}

bool Connection::ReadPacket() {
  if (!is_open()) return false;
  std::vector<Frame> frames = std::move(spare_frames_);
  const absl::StatusOr<Received> received = TryReceive(socket_->get(), frames);
  if (!received.ok() || *received == Received::kEnd) {
    End(received.status());
    return false;
  }
  UnpackHandles(absl::MakeSpan(frames), socket_, SocketKind::kLink);
  for (Frame& frame : frames) listener_.on_frame(frame);
  frames.clear();
  spare_frames_ = std::move(frames);
  return *received == Received::kYes;
}

void Connection::Drain() {
  Reactor::AssertHeld();
  while (ReadPacket()) {
  }
}

void Connection::End(absl::Status status) {
  Close();
  listener_.on_end(std::move(status));
}

void Connection::Close() {
  Reactor::AssertHeld();
  watch_.Reset();
  retry_.Cancel();
  socket_ = nullptr;
  outbox_.clear();
  give_up_ = kNever;
}

}  // namespace tine::internal
