// A bounded queue of sendable values (see codec.h) between processes.
//
//   absl::StatusOr<tine::Channel<int>> channel = tine::MakeChannel<int>();
//   auto child = tine::Launch(context, &Produce, channel->sender);
//   channel->sender.Close();  // Or this copy would keep the stream open.
//   absl::StatusOr<int> item = channel->receiver.Receive();
//
// Both ends can be copied, and sent to other processes. Each message goes to
// one receiver, whole, and one sender's messages stay in order. The stream ends
// when every copy of the sender is closed or destroyed, or its process is dead.
//
// Any number of threads may use one end's const methods. An end inherited by
// fork is inert: pass it to the child as an argument.

#ifndef TINE_LAUNCHER_CHANNEL_CHANNEL_H_
#define TINE_LAUNCHER_CHANNEL_CHANNEL_H_

#include <iterator>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/channel/internal/ends.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/internal/handle/one_pass_iterator.h"
#include "tine/serialization/codec.h"
#include "tine/serialization/internal/wire.h"

namespace tine {

struct ChannelOptions {
  // How many messages, of any size, may wait for a receiver. Linux's default
  // net.core.wmem_max allows about 500.
  int capacity = 32;
};

template <typename T>
class Sender {
 public:
  // A closed sender. A moved-from one is like it.
  Sender() = default;

  // Blocks while the channel is full. After an error nothing has been sent.
  //   kDeadlineExceeded: `timeout` passed.
  //   kFailedPrecondition: no receiver is left, or this sender is closed.
  //   kResourceExhausted: the value is past a limit in codec.h, or memory or
  //     descriptors ran out.
  absl::Status Send(const T& value,
                    absl::Duration timeout = absl::InfiniteDuration()) const {
    return Put(value, timeout);
  }
  // The same, but a recycled tensor with no other handle is handed over with no
  // copy. After an error, `value` is as it was.
  absl::Status Send(T&& value,
                    absl::Duration timeout = absl::InfiniteDuration()) const {
    return Put(std::move(value), timeout);
  }

  // The same without blocking: a full channel is kUnavailable.
  absl::Status TrySend(const T& value) const {
    return Put(value, std::nullopt);
  }
  absl::Status TrySend(T&& value) const {
    return Put(std::move(value), std::nullopt);
  }

  // A descriptor for poll or epoll that is writable when there is room, or no
  // receiver is left. Above a capacity of about 20 it may stay quiet until more
  // than one place is free. The sender owns it; do not write or close it. Ask
  // for it before sending. From then on each message costs system calls.
  absl::StatusOr<int> PollableFd() const { return end_.PollableFd(); }

  // Lets go of this copy only, as destroying it would. Does not block.
  void Close() { end_ = {}; }

 private:
  friend struct Codec<Sender>;
  friend struct internal::Factory;
  explicit Sender(internal::SendingEnd end) : end_(std::move(end)) {}

  absl::Status Put(const T& value, internal::OptionalTimeout timeout) const {
    return end_.Send(
        [&](internal::Encoder& encoder) { internal::Encode(encoder, value); },
        timeout);
  }
  absl::Status Put(T&& value, internal::OptionalTimeout timeout) const {
    if constexpr (std::is_move_assignable_v<T>) {
      // Moved out first, so that the caller keeps no handle to what is given.
      T owned = std::move(value);
      absl::Status status = end_.Send(
          [&](internal::Encoder& encoder) {
            encoder.set_owns_value(true);
            internal::Encode(encoder, owned);
          },
          timeout);
      if (!status.ok()) value = std::move(owned);
      return status;
    } else {
      return Put(std::as_const(value), timeout);
    }
  }

  internal::SendingEnd end_;
};

// What Receiver::Messages gives: a range for one pass. `Source` is the
// receiver, or a reference to it. Not thread-safe.
template <typename T, typename Source>
class [[nodiscard]] MessageRange {
 public:
  using value_type = absl::StatusOr<T>;
  using iterator = internal::OnePassIterator<MessageRange, value_type>;

  explicit MessageRange(Source receiver)
      : receiver_(std::forward<Source>(receiver)) {}

  iterator begin() { return ++iterator(this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  friend iterator;

  void Advance() {
    current_.reset();
    if (closed_) return;
    closed_ = !receiver_.end_.is_usable();
    current_.emplace(receiver_.Receive());
    if (absl::IsOutOfRange(current_->status())) current_.reset();
  }

  Source receiver_;
  bool closed_ = false;
  std::optional<value_type> current_;
};

template <typename T>
class Receiver {
 public:
  // A closed receiver. A moved-from one is like it.
  Receiver() = default;

  // Blocks until there is a message.
  //   kOutOfRange: the stream has ended. Nothing else gives this code.
  //   kDeadlineExceeded: `timeout` passed.
  //   kFailedPrecondition: this receiver is closed.
  // A message that cannot be read (a hook failed, or memory or descriptors ran
  // out) is used up and gives its error; the next call gets the next message.
  absl::StatusOr<T> Receive(
      absl::Duration timeout = absl::InfiniteDuration()) const {
    return Take(timeout);
  }

  // The same without blocking: an empty channel is kUnavailable.
  absl::StatusOr<T> TryReceive() const { return Take(std::nullopt); }

  // What Receive gives, as a range that ends with the stream. A closed receiver
  // gives its error once. The receiver must outlive the range, unless it is a
  // temporary.
  MessageRange<T, const Receiver&> Messages() const& {
    return MessageRange<T, const Receiver&>(*this);
  }
  MessageRange<T, Receiver> Messages() && {
    return MessageRange<T, Receiver>(std::move(*this));
  }

  // A descriptor for poll or epoll that is readable while a message waits, and
  // at the end of the stream. Another receiver may be quicker, so follow it
  // with TryReceive. The receiver owns it; do not read or close it. From the
  // first call on, each message costs system calls.
  absl::StatusOr<int> PollableFd() const { return end_.PollableFd(); }

  // Lets go of this copy only, as destroying it would. With the last, unread
  // messages are dropped. Does not block.
  void Close() { end_ = {}; }

 private:
  template <typename, typename>
  friend class MessageRange;
  friend struct Codec<Receiver>;
  friend struct internal::Factory;
  explicit Receiver(internal::ReceivingEnd end) : end_(std::move(end)) {}

  absl::StatusOr<T> Take(internal::OptionalTimeout timeout) const {
    std::optional<T> value;
    absl::Status status = end_.Receive(
        [&](internal::Decoder& in) { internal::DecodeInto(in, value); },
        timeout);
    return internal::ValueOrError(std::move(status), value);
  }

  internal::ReceivingEnd end_;
};

template <typename T>
struct Channel {
  Sender<T> sender;
  Receiver<T> receiver;

  static constexpr auto kTineFields =
      std::tuple(&Channel::sender, &Channel::receiver);
};

// Does not block, and needs no Init. Errors: kInvalidArgument for a capacity
// below 1; kResourceExhausted for more than the kernel allows.
template <typename T>
absl::StatusOr<Channel<T>> MakeChannel(ChannelOptions options = {}) {
  absl::StatusOr<internal::ChannelEnds> ends =
      internal::MakeChannelEnds(options.capacity);
  if (!ends.ok()) return ends.status();
  return Channel<T>{
      internal::Factory::Make<Sender<T>>(std::move(ends->sending)),
      internal::Factory::Make<Receiver<T>>(std::move(ends->receiving))};
}

template <typename T>
struct Codec<Sender<T>> {
  static internal::SendingEnd TineGetState(const Sender<T>& sender) {
    return sender.end_;
  }
  static Sender<T> TineFromState(internal::SendingEnd end) {
    return Sender<T>(std::move(end));
  }
};

template <typename T>
struct Codec<Receiver<T>> {
  static internal::ReceivingEnd TineGetState(const Receiver<T>& receiver) {
    return receiver.end_;
  }
  static Receiver<T> TineFromState(internal::ReceivingEnd end) {
    return Receiver<T>(std::move(end));
  }
};

}  // namespace tine

#endif  // TINE_LAUNCHER_CHANNEL_CHANNEL_H_
