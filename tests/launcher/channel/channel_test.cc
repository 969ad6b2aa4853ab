#include "tine/launcher/channel/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <memory>
#include <numeric>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/channel/internal/turn_lock.h"
#include "tine/launcher/process/failure.h"
#include "tine/launcher/process/process.h"
#include "tine/serialization/serialize.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::Fails;
using test::kPatience;
using Code = absl::StatusCode;

bool IsReady(const absl::StatusOr<int>& fd, int16_t events) {
  pollfd entry{.fd = fd.value(), .events = events, .revents = 0};
  return poll(&entry, 1, 0) == 1;
}

TEST(ChannelTest, HoldsExactlyItsCapacityWhateverTheSizes) {
  for (const int capacity : {1, 2, 7, 32, 100, 256}) {
    SCOPED_TRACE(capacity);
    auto [sender, receiver] =
        MakeChannel<std::string>({.capacity = capacity}).value();
    const auto item = [](int i) {
      constexpr size_t kSizes[] = {0, 1, 400, 3000, 3600, 70'000};
      return std::string(kSizes[i % 6], static_cast<char>(i));
    };
    for (int i = 0; i < capacity; ++i) ASSERT_OK(sender.TrySend(item(i)));
    EXPECT_TRUE(Fails(sender.TrySend(""), Code::kUnavailable, "full"));
    EXPECT_FALSE(IsReady(sender.PollableFd(), POLLOUT));
    EXPECT_EQ(receiver.TryReceive().value(), item(0));
    ASSERT_OK(sender.TrySend(item(capacity)));
    EXPECT_TRUE(Fails(sender.TrySend(""), Code::kUnavailable, "full"));
    for (int i = 1; i <= capacity; ++i) {
      EXPECT_EQ(receiver.TryReceive().value(), item(i));
    }
    EXPECT_TRUE(Fails(receiver.TryReceive(), Code::kUnavailable, "empty"));
  }
}

TEST(ChannelTest, RefusesACapacityThatItCannotKeep) {
  EXPECT_TRUE(Fails(MakeChannel<int>({.capacity = 0}), Code::kInvalidArgument));
  EXPECT_TRUE(Fails(MakeChannel<int>({.capacity = 2'000'000'000}),
                    Code::kResourceExhausted, "wmem_max"));
}

TEST(ChannelTest, KeepsTheLargestCapacityThatItNames) {
  const std::string refusal(
      MakeChannel<int>({.capacity = 2'000'000'000}).status().message());
  const int most = std::stoi(refusal.substr(refusal.find("limit of ") + 9));
  auto [sender, receiver] = MakeChannel<int>({.capacity = most}).value();
  int count = 0;
  while (sender.TrySend(count).ok()) ++count;
  EXPECT_EQ(count, most);
  // Here poll() stays quiet about one free place.
  const std::jthread blocked([&] { EXPECT_OK(sender.Send(0, kPatience)); });
  EXPECT_EQ(receiver.Receive(kPatience).value(), 0);
}

TEST(ChannelTest, TimeoutsAreMarkedAndLoseNothing) {
  auto [sender, receiver] =
      MakeChannel<std::unique_ptr<int>>({.capacity = 1}).value();
  const auto nothing = receiver.Receive(absl::Milliseconds(2));
  EXPECT_TRUE(Fails(nothing, Code::kDeadlineExceeded, "empty after 2ms"));
  EXPECT_EQ(FailureOf(nothing.status()).value().kind, Failure::Kind::kTimedOut);

  ASSERT_OK(sender.Send(std::make_unique<int>(1), absl::ZeroDuration()));
  auto second = std::make_unique<int>(2);
  EXPECT_TRUE(Fails(sender.Send(std::move(second), absl::Milliseconds(2)),
                    Code::kDeadlineExceeded, "full"));
  ASSERT_NE(second, nullptr);  // NOLINT(bugprone-use-after-move)
  EXPECT_EQ(*receiver.Receive(absl::ZeroDuration()).value(), 1);
  ASSERT_OK(sender.Send(std::move(second)));
  EXPECT_EQ(*receiver.Receive(kPatience).value(), 2);
}

TEST(ChannelTest, OneFreePlaceWakesASender) {
  for (const int capacity : {1, 16, 256}) {
    const Channel<int> channel =
        MakeChannel<int>({.capacity = capacity}).value();
    while (channel.sender.TrySend(0).ok()) {
    }
    std::jthread blocked([&] { EXPECT_OK(channel.sender.Send(1, kPatience)); });
    EXPECT_OK(channel.receiver.Receive(kPatience));
  }
}

TEST(ChannelTest, DescriptorsShowMessagesRoomAndTheEnd) {
  auto [sender, receiver] = MakeChannel<int>({.capacity = 4}).value();
  EXPECT_FALSE(IsReady(receiver.PollableFd(), POLLIN));
  for (int i = 0; i < 4; ++i) {
    EXPECT_TRUE(IsReady(sender.PollableFd(), POLLOUT));
    ASSERT_OK(sender.TrySend(i));
    EXPECT_TRUE(IsReady(receiver.PollableFd(), POLLIN));
  }
  EXPECT_FALSE(IsReady(sender.PollableFd(), POLLOUT));
  for (int i = 0; i < 4; ++i) {
    ASSERT_OK(receiver.TryReceive());
    EXPECT_TRUE(IsReady(sender.PollableFd(), POLLOUT));
  }
  EXPECT_FALSE(IsReady(receiver.PollableFd(), POLLIN));
  sender.Close();
  EXPECT_TRUE(IsReady(receiver.PollableFd(), POLLIN));
  EXPECT_TRUE(Fails(sender.PollableFd(), Code::kFailedPrecondition, "closed"));
}

TEST(ChannelTest, EndsOnlyWithTheLastCopyOfTheSender) {
  auto [sender, receiver] = MakeChannel<int>().value();
  Sender<int> copy = sender;
  sender.Close();
  EXPECT_TRUE(Fails(sender.Send(1), Code::kFailedPrecondition, "closed"));
  EXPECT_TRUE(Fails(receiver.TryReceive(), Code::kUnavailable));
  ASSERT_OK(copy.Send(2));
  copy.Close();
  EXPECT_EQ(receiver.Receive(kPatience).value(), 2);
  EXPECT_TRUE(Fails(receiver.Receive(kPatience), Code::kOutOfRange));
  EXPECT_TRUE(Fails(receiver.TryReceive(), Code::kOutOfRange));
}

TEST(ChannelTest, CarriesErrorsAsValues) {
  auto [sender, receiver] = MakeChannel<absl::StatusOr<int>>().value();
  ASSERT_OK(sender.Send(absl::OutOfRangeError("mine")));
  ASSERT_OK(sender.Send(4));
  EXPECT_TRUE(Fails(receiver.TryReceive().value(), Code::kOutOfRange, "mine"));
  EXPECT_EQ(receiver.TryReceive().value().value(), 4);
}

struct Picky {
  int number = 0;

  absl::StatusOr<int> TineGetState() const {
    if (number == 1) return absl::NotFoundError("no state");
    return number;
  }
  static absl::StatusOr<Picky> TineFromState(int number) {
    if (number == 2) return absl::OutOfRangeError("too big");
    return Picky{number};
  }
};

TEST(ChannelTest, AHooksErrorCostsOneMessageAndIsNotTheEnd) {
  auto [sender, receiver] = MakeChannel<Picky>().value();
  EXPECT_TRUE(Fails(sender.Send({1}), Code::kNotFound, "no state"));
  ASSERT_OK(sender.Send({2}));
  ASSERT_OK(sender.Send({3}));
  EXPECT_TRUE(Fails(receiver.TryReceive(), Code::kDataLoss, "too big"));
  EXPECT_EQ(receiver.TryReceive().value().number, 3);
}

TEST(ChannelTest, AStringPastTheLimitIsRefusedAndTheNextArrives) {
  auto [sender, receiver] = MakeChannel<std::string>().value();
  EXPECT_TRUE(Fails(sender.Send(std::string(513 << 20, 'a')),
                    Code::kResourceExhausted, "512 MiB"));
  ASSERT_OK(sender.Send("next"));
  EXPECT_EQ(receiver.TryReceive().value(), "next");
}

TEST(ChannelTest, AMalformedPacketCostsOnlyItself) {
  auto [sender, receiver] = MakeChannel<int>().value();
  for (const std::string& junk :
       {std::string("junk"), std::string(100, '\0'), std::string(100, '\xff'),
        std::string(40'000, 'x')}) {
    ASSERT_GT(send(*sender.PollableFd(), junk.data(), junk.size(), 0), 0);
    ASSERT_OK(sender.Send(5));
    EXPECT_TRUE(Fails(receiver.TryReceive(), Code::kDataLoss));
    EXPECT_EQ(receiver.TryReceive().value(), 5);
  }
}

TEST(ChannelTest, CannotBeSerialized) {
  EXPECT_TRUE(Fails(Serialize(MakeChannel<int>().value().sender),
                    Code::kInvalidArgument, "channel"));
}

TEST(ChannelTest, ACapturedEndIsInertUnderFork) {
  const Channel<int> channel = MakeChannel<int>().value();
  auto child = LaunchClosure({.start_method = StartMethod::kFork},
                             [&] { return channel.sender.Send(1); });
  EXPECT_TRUE(Fails(child.value().Join(kPatience), Code::kFailedPrecondition,
                    "as an argument"));
}

TINE_TEST_SUITE(ChannelPeersTest);

absl::Status SendRange(const Sender<int>& sender, int first, int count) {
  for (int i = first; i < first + count; ++i) {
    if (absl::Status sent = sender.Send(i, kPatience); !sent.ok()) return sent;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int>> ReceiveAll(const Receiver<int>& receiver) {
  std::vector<int> items;
  while (true) {
    const absl::StatusOr<int> item = receiver.Receive(kPatience);
    if (absl::IsOutOfRange(item.status())) return items;
    if (!item.ok()) return item.status();
    items.push_back(*item);
  }
}

TEST_P(ChannelPeersTest, EachMessageReachesOneReceiverInItsSendersOrder) {
  constexpr int kPeers = 3;
  constexpr int kEach = 500;
  auto [sender, receiver] = MakeChannel<int>({.capacity = 4}).value();
  std::vector<Process<void>> senders;
  std::vector<Process<std::vector<int>>> receivers;
  for (int i = 0; i < kPeers; ++i) {
    senders.push_back(
        Launch(context(), &SendRange, sender, i * kEach, kEach).value());
    receivers.push_back(Launch(context(), &ReceiveAll, receiver).value());
  }
  sender.Close();
  std::vector<int> all;
  for (auto& child : receivers) {
    std::vector<int> last(kPeers, -1);
    const std::vector<int> items = child.Join(kPatience).value();
    for (const int item : items) {
      EXPECT_LT(std::exchange(last[item / kEach], item), item);
      all.push_back(item);
    }
  }
  for (auto& child : senders) EXPECT_OK(child.Join(kPatience));
  std::vector<int> expected(size_t{kPeers} * kEach);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::sort(all);
  EXPECT_EQ(all, expected);
}

// Two threads fill each channel that arrives; reports how many they sent.
absl::Status FillEach(const Receiver<Sender<int>>& targets,
                      const Sender<int>& counts) {
  for (auto target = targets.Receive(kPatience); target.ok();
       target = targets.Receive(kPatience)) {
    std::atomic<int> count = 0;
    const auto fill = [&] {
      while (target->TrySend(0).ok()) ++count;
    };
    std::thread other(fill);
    fill();
    other.join();
    if (absl::Status sent = counts.Send(count); !sent.ok()) return sent;
  }
  return absl::OkStatus();
}

TEST_P(ChannelPeersTest, RacingSendersNeverPassTheCapacity) {
  constexpr int kPeers = 3;
  auto targets = MakeChannel<Sender<int>>().value();
  auto counts = MakeChannel<int>().value();
  std::vector<Process<void>> children;
  children.reserve(kPeers);
  for (int i = 0; i < kPeers; ++i) {
    children.push_back(
        Launch(context(), &FillEach, targets.receiver, counts.sender).value());
  }
  for (int round = 0; round < 50; ++round) {
    const auto channel = MakeChannel<int>({.capacity = 64}).value();
    for (int i = 0; i < kPeers; ++i) {
      ASSERT_OK(targets.sender.Send(channel.sender));
    }
    int total = 0;
    for (int i = 0; i < kPeers; ++i) {
      total += counts.receiver.Receive(kPatience).value();
    }
    ASSERT_EQ(total, 64);
  }
}

struct Request {
  int number = 0;
  Sender<int> reply;
  static constexpr auto kTineFields =
      std::tuple(&Request::number, &Request::reply);
};

TEST_P(ChannelPeersTest, AnEndInsideAMessageKeepsItsChannelOpen) {
  auto requests = MakeChannel<Request>().value();
  auto replies = MakeChannel<int>().value();
  ASSERT_OK(requests.sender.Send({7, std::move(replies.sender)}));
  EXPECT_TRUE(Fails(replies.receiver.TryReceive(), Code::kUnavailable));
  auto child = Launch(
      context(),
      [](const Receiver<Request>& receiver) {
        const Request request = receiver.Receive(kPatience).value();
        return request.reply.Send(request.number * 2);
      },
      requests.receiver);
  EXPECT_EQ(ReceiveAll(replies.receiver).value(), std::vector<int>{14});
  EXPECT_OK(child.value().Join(kPatience));
}

TEST_P(ChannelPeersTest, KilledSendersTakeNoRoomAndEndTheStream) {
  auto [sender, receiver] = MakeChannel<int>({.capacity = 1}).value();
  for (int round = 0; round < 10; ++round) {
    auto child = Launch(context(), &SendRange, sender, 0, 1 << 30).value();
    for (int i = 0; i < 20 + round; ++i) {
      ASSERT_EQ(receiver.Receive(kPatience).value(), i);
    }
    ASSERT_OK(child.Signal(SIGKILL));
    ASSERT_TRUE(Fails(child.Join(kPatience), Code::kAborted));
    receiver.TryReceive().IgnoreError();
    ASSERT_OK(sender.TrySend(-1));
    ASSERT_EQ(receiver.TryReceive().value(), -1);
  }
  auto last = Launch(context(), &SendRange, sender, 0, 9).value();
  sender.Close();
  ASSERT_OK(receiver.Receive(kPatience));
  ASSERT_OK(last.Signal(SIGKILL));
  EXPECT_OK(ReceiveAll(receiver));
}

TEST_P(ChannelPeersTest, KillingTheLastReceiverFreesABlockedSender) {
  Channel<int> channel = MakeChannel<int>({.capacity = 1}).value();
  const auto take_one = [](const Receiver<int>& input) {
    input.Receive().IgnoreError();
    test::Hang();
  };
  auto child = Launch(context(), take_one, channel.receiver).value();
  channel.receiver.Close();
  ASSERT_OK(channel.sender.Send(0));
  ASSERT_OK(channel.sender.Send(1, kPatience));
  const std::jthread blocked([&] {
    EXPECT_TRUE(Fails(channel.sender.Send(2, kPatience),
                      Code::kFailedPrecondition, "no receiver"));
  });
  ASSERT_OK(child.Signal(SIGKILL));
}

TEST_P(ChannelPeersTest, ASenderStuckInMidSendDoesNotStopTheRest) {
  const auto channel = MakeChannel<int>().value();
  auto stuck = Launch(
      context(),
      [](const Sender<int>& sender) {
        const int socket = *sender.PollableFd();
        const internal::TurnLock lock(socket, internal::kNever);
        send(socket, "!", 1, 0);
        test::Hang();
      },
      channel.sender);
  ASSERT_TRUE(Fails(channel.receiver.Receive(kPatience), Code::kDataLoss));
  ASSERT_OK(channel.sender.Send(1, kPatience));
  EXPECT_EQ(channel.receiver.TryReceive().value(), 1);
}

// Reports the end of its stream, and its descriptors, then stays alive.
void ReportTheEnd(const Receiver<int>& input, const Sender<int>& report) {
  const int descriptors = test::DescriptorCount();
  report.Send(ReceiveAll(input).ok() ? descriptors : -1).IgnoreError();
  test::Hang();
}

TEST_P(ChannelPeersTest, ChildrenStartedTogetherHoldNoneOfEachOthersEnds) {
  constexpr int kThreads = 8;
  constexpr int kEach = 16;  // At six descriptors each, they fit 1,024.
  const auto reports = MakeChannel<int>().value();
  struct Reader {
    Sender<int> input;
    Process<void> process;
  };
  const auto start = [&] {
    auto [sender, receiver] = MakeChannel<int>().value();
    return Reader{sender, Launch(context(), &ReportTheEnd, std::move(receiver),
                                 reports.sender)
                              .value()};
  };
  Reader alone = start();
  alone.input.Close();
  const int descriptors = reports.receiver.Receive(kPatience).value();
  ASSERT_GT(descriptors, 0);

  std::vector<std::vector<Reader>> readers(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (std::vector<Reader>& own : readers) {
    threads.emplace_back([&] {
      for (int i = 0; i < kEach; ++i) own.push_back(start());
    });
  }
  threads.clear();
  for (std::vector<Reader>& own : readers) {
    for (Reader& reader : own) {
      reader.input.Close();
      ASSERT_EQ(reports.receiver.Receive(kPatience).value(), descriptors);
    }
  }
  for (std::vector<Reader>& own : readers) {
    for (Reader& reader : own) EXPECT_OK(reader.process.RequestStop());
  }
}

}  // namespace
}  // namespace tine
