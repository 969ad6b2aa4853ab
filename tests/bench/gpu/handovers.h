// Times the hand-over of GPU tensors to another process, for any kind of
// tensor. torch_peer.py takes the same steps with torch.multiprocessing.
//
// A hand-over lasts from just before the send until the receiver holds the
// tensors, by a clock that both processes share. The receiver then reads the
// last element back, which is timed apart, drops the tensors, and replies.
//
// `Kind` has the type Tensor, and these static functions:
//
//   Tensor Empty(int64_t count);  // Of int32, on GPU 0.
//   void WriteLast(const Tensor&, int32_t value);  // And waits for the GPU.
//   int32_t ReadLast(const Tensor&);
//   void ReleaseIdleMemory();

#ifndef TINE_TESTS_BENCH_GPU_HANDOVERS_H_
#define TINE_TESTS_BENCH_GPU_HANDOVERS_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/tine.h"

namespace tine::bench {

inline constexpr absl::Duration kPatience = absl::Seconds(60);

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

// CLOCK_MONOTONIC, as Python's time.monotonic.
inline double NowInMicroseconds() {
  return std::chrono::duration<double, std::micro>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

inline double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

template <typename Kind>
class Handovers {
 public:
  // Prints lines of "NAME VALUE", whose names start with `prefix`. With `small`
  // the large tensor has 4 MiB and not 1 GiB.
  void Time(std::string_view prefix, bool small) {
    constexpr int kAllocations = 5;
    constexpr int kRepeats = 20;
    constexpr int kSmallTensors = 200;
    constexpr int64_t kSmallCount = 256;

    HandOver(Allocate(1, 1));  // Starts CUDA on both sides.
    std::vector<double> first;
    std::vector<double> repeated;
    std::vector<double> many;
    for (int i = 0; i < kAllocations; ++i) {
      ForgetEverything();
      const Message large = Allocate(1, int64_t{1} << (small ? 20 : 28));
      first.push_back(HandOver(large));
      for (int j = 0; j < kRepeats; ++j) repeated.push_back(HandOver(large));
    }
    ForgetEverything();
    for (int i = 0; i <= kRepeats; ++i) {
      many.push_back(HandOver(Allocate(kSmallTensors, kSmallCount)));
    }
    std::cout << prefix << "_first_us " << Median(first) << "\n"
              << prefix << "_repeated_us " << Median(repeated) << "\n"
              << prefix << "_many_us " << Median(many) << "\n"
              << prefix << "_read_us " << Median(reads_) << std::endl;
  }

 private:
  using Message = std::vector<typename Kind::Tensor>;
  // When the message arrived, when its last element had been read, and that.
  using Reply = std::tuple<double, double, int32_t>;

  // An empty message asks it to give up all that it has cached.
  static void Consume(const Receiver<Message>& messages,
                      const Sender<Reply>& replies) {
    while (true) {
      absl::StatusOr<Message> message = messages.Receive();
      const double arrived = NowInMicroseconds();
      if (absl::IsOutOfRange(message.status())) return;
      Must(message.status());
      int32_t value = 0;
      if (message->empty()) {
        Kind::ReleaseIdleMemory();
      } else {
        value = Kind::ReadLast(message->back());
      }
      const double read = NowInMicroseconds();
      message->clear();
      Must(replies.Send({arrived, read, value}));
    }
  }

  static Message Allocate(int tensors, int64_t count) {
    Message message;
    for (int i = 0; i < tensors; ++i) message.push_back(Kind::Empty(count));
    return message;
  }

  Process<void> LaunchConsumer() {
    Process<void> consumer = Must(Launch({StartMethod::kSpawn}, &Consume,
                                         messages_.receiver, replies_.sender));
    messages_.receiver.Close();
    replies_.sender.Close();
    return consumer;
  }

  Reply Exchange(const Message& message) {
    Must(messages_.sender.Send(message));
    const absl::StatusOr<Reply> reply = replies_.receiver.Receive(kPatience);
    if (absl::IsOutOfRange(reply.status())) Must(consumer_.Join(kPatience));
    return Must(reply);
  }

  double HandOver(const Message& message) {
    Kind::WriteLast(message.back(), ++mark_);
    const double start = NowInMicroseconds();
    const auto [arrived, read, value] = Exchange(message);
    if (value != mark_) throw std::runtime_error("Wrong data arrived");
    reads_.push_back(read - arrived);
    return arrived - start;
  }

  // After this, the next tensor is a new allocation that nobody has mapped.
  void ForgetEverything() {
    Exchange({});
    Kind::ReleaseIdleMemory();
  }

  Channel<Message> messages_ = Must(MakeChannel<Message>());
  Channel<Reply> replies_ = Must(MakeChannel<Reply>());
  Process<void> consumer_ = LaunchConsumer();
  int32_t mark_ = 0;
  std::vector<double> reads_;
};

}  // namespace tine::bench

#endif  // TINE_TESTS_BENCH_GPU_HANDOVERS_H_
