// A channel's ring and socket make one queue, and its waiters sleep well.

#include "tine/tests/launcher/channel/lanes.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::Eventually;
using test::Fails;
using test::Item;
using test::kPatience;
using test::Lane;
using test::SharedStateOf;
using Code = absl::StatusCode;

bool IsReady(const absl::StatusOr<int>& fd, int16_t events) {
  pollfd entry{.fd = fd.value(), .events = events, .revents = 0};
  return poll(&entry, 1, 0) == 1;
}

TEST(LanesTest, SmallMessagesReturnToTheRingOnceTheSocketIsEmpty) {
  const Channel<Item> channel = MakeChannel<Item>().value();
  const internal::Ring& ring = SharedStateOf(channel).ring;
  int sent = 0;
  for (const Lane lane : {Lane::kRing, Lane::kSocket, Lane::kRing}) {
    ASSERT_OK(channel.sender.TrySend(Item::For(lane, sent++)));
  }
  EXPECT_EQ(ring.size(), 1);
  for (int i = 0; i < sent; ++i) {
    EXPECT_EQ(channel.receiver.TryReceive()->Check(), i);
  }
  ASSERT_OK(channel.sender.TrySend(Item::For(Lane::kRing, 0)));
  EXPECT_EQ(ring.size(), 1);
}

TEST(LanesTest, ReadingAsARangeKeepsTheRing) {
  const Channel<int> channel = MakeChannel<int>().value();
  ASSERT_OK(channel.sender.Send(1));
  EXPECT_EQ(channel.receiver.Messages().begin()->value(), 1);
  EXPECT_FALSE(SharedStateOf(channel).ring.closed());
}

TEST(LanesTest, MessagesThatOutgrowTheRingStillFillTheCapacity) {
  const auto channel = MakeChannel<std::string>({.capacity = 32}).value();
  int count = 0;
  const auto text = [](int i) {
    return std::string(3000, static_cast<char>(i));
  };
  while (channel.sender.TrySend(text(count)).ok()) ++count;
  ASSERT_EQ(count, 32);
  for (int i = 0; i < count; ++i) {
    EXPECT_EQ(channel.receiver.TryReceive().value(), text(i));
  }
}

TEST(LanesTest, DescriptorsAskedForLateShowWhatWaitsInTheRing) {
  for (const bool sender_polls : {false, true}) {
    auto [sender, receiver] = MakeChannel<int>({.capacity = 3}).value();
    for (int i = 0; i < 3; ++i) ASSERT_OK(sender.TrySend(i));
    const int readable = receiver.PollableFd().value();
    for (int i = 0; i < 6; ++i) {
      EXPECT_FALSE(sender_polls && IsReady(sender.PollableFd(), POLLOUT));
      EXPECT_TRUE(Fails(sender.TrySend(0), Code::kUnavailable, "full"));
      EXPECT_TRUE(IsReady(readable, POLLIN));
      EXPECT_EQ(receiver.TryReceive().value(), i);
      EXPECT_TRUE(!sender_polls || IsReady(sender.PollableFd(), POLLOUT));
      ASSERT_OK(sender.TrySend(i + 3));
    }
    for (int i = 6; i < 9; ++i) EXPECT_EQ(receiver.TryReceive().value(), i);
    EXPECT_FALSE(IsReady(readable, POLLIN));
    EXPECT_EQ(receiver.PollableFd().value(), readable);
    sender.Close();
    EXPECT_TRUE(IsReady(readable, POLLIN));
  }
}

// A sender that waits for an edge gets no second one.
TEST(LanesTest, ASenderThatPollsLateHasRoomAsSoonAsItsDescriptorSaysSo) {
  const Channel<int> channel = MakeChannel<int>({.capacity = 1}).value();
  ASSERT_OK(channel.sender.TrySend(1));
  ASSERT_FALSE(IsReady(channel.sender.PollableFd(), POLLOUT));
  // The first half of a receive, which takes the ballast.
  char byte = 0;
  const auto end = Codec<Receiver<int>>::TineGetState(channel.receiver).end;
  ASSERT_EQ(recv(end->socket(), &byte, 1, MSG_DONTWAIT), 1);
  --end->shared().ballast;
  ASSERT_TRUE(IsReady(channel.sender.PollableFd(), POLLOUT));
  ASSERT_OK(channel.sender.TrySend(2));
  EXPECT_EQ(channel.receiver.TryReceive().value(), 1);
  EXPECT_EQ(channel.receiver.TryReceive().value(), 2);
}

TEST(LanesTest, TheNextSendSeesThatTheLastReceiverClosed) {
  for (int round = 0; round < 100; ++round) {
    Channel<int> channel = MakeChannel<int>().value();
    ASSERT_OK(channel.sender.Send(1));
    channel.receiver.Close();
    ASSERT_TRUE(Fails(channel.sender.Send(2), Code::kFailedPrecondition));
  }
}

TEST(LanesTest, OverwrittenMemoryIsReportedAndTheChannelGoesOn) {
  for (const int byte : {0xff, 0x5a}) {
    const Channel<int> channel = MakeChannel<int>().value();
    ASSERT_OK(channel.sender.Send(1));
    internal::SharedState& state = SharedStateOf(channel);
    std::memset(static_cast<void*>(&state), byte, sizeof state);
    EXPECT_TRUE(
        Fails(channel.receiver.TryReceive(), Code::kDataLoss, "overwrote"));
    ASSERT_OK(channel.sender.Send(2, kPatience));
    EXPECT_EQ(channel.receiver.Receive(kPatience).value(), 2);
  }
}

TINE_TEST_SUITE(LanesPeersTest);

constexpr int kEach = 1500;

absl::Status SendMixed(const Sender<Item>& sender, int first) {
  std::mt19937 random(first);
  for (int number = first; number < first + kEach; ++number) {
    const Lane lane = random() % 8 == 0 ? Lane::kSocket : Lane::kRing;
    absl::Status sent = sender.Send(Item::For(lane, number), kPatience);
    if (!sent.ok()) return sent;
    // Lets the socket empty, so that the lanes take many turns.
    if (random() % 4 == 0) std::this_thread::yield();
  }
  return absl::OkStatus();
}

std::vector<int> ReceiveAll(const Receiver<Item>& receiver) {
  std::vector<int> numbers;
  for (const auto& item : receiver.Messages()) {
    numbers.push_back(item.value().Check());
  }
  return numbers;
}

TEST_P(LanesPeersTest, EachSendersOrderHoldsAcrossTheLanes) {
  constexpr int kPeers = 3;
  auto [sender, receiver] = MakeChannel<Item>({.capacity = 5}).value();
  std::vector<Process<void>> senders;
  std::vector<Process<std::vector<int>>> receivers;
  for (int i = 0; i < kPeers; ++i) {
    senders.push_back(Launch(context(), &SendMixed, sender, i * kEach).value());
    receivers.push_back(Launch(context(), &ReceiveAll, receiver).value());
  }
  sender.Close();
  std::vector<int> all;
  for (auto& child : receivers) {
    std::vector<int> last(kPeers, -1);
    const std::vector<int> numbers = child.Join(kPatience).value();
    for (const int number : numbers) {
      ASSERT_LT(std::exchange(last[number / kEach], number), number);
      all.push_back(number);
    }
  }
  std::vector<int> expected(size_t{kPeers} * kEach);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::sort(all);
  EXPECT_EQ(all, expected);
}

// Gives how many times it slept.
int64_t Echo(const Receiver<int>& input, const Sender<int>& output) {
  output.Send(-1).IgnoreError();
  rusage before{};
  getrusage(RUSAGE_THREAD, &before);
  for (const auto& number : input.Messages()) {
    output.Send(number.value()).IgnoreError();
  }
  rusage after{};
  getrusage(RUSAGE_THREAD, &after);
  return after.ru_nvcsw - before.ru_nvcsw;
}

class Echoes {
 public:
  Echoes(const Context& context, int count) {
    for (int i = 0; i < count; ++i) {
      children.push_back(
          Launch(context, &Echo, out.receiver, back.sender).value());
      EXPECT_EQ(back.receiver.Receive(kPatience).value(), -1);
    }
  }

  void ExpectEcho(int number) const {
    ASSERT_OK(out.sender.Send(number));
    ASSERT_EQ(back.receiver.Receive(kPatience).value(), number);
  }

  Channel<int> out = MakeChannel<int>().value();
  Channel<int> back = MakeChannel<int>().value();
  std::vector<Process<int64_t>> children;
};

TEST_P(LanesPeersTest, AMessageWakesAboutOneOfManyReceivers) {
  constexpr int kReceivers = 24;
  constexpr int kMessages = 1000;
  Echoes echoes(context(), kReceivers);
  for (int i = 0; i < kMessages; ++i) echoes.ExpectEcho(i);
  echoes.out.sender.Close();
  int64_t sleeps = 0;
  for (auto& child : echoes.children) sleeps += child.Join(kPatience).value();
  // Waking them all would make it kReceivers for each message. On a busy
  // machine they also wake by their timers.
  EXPECT_LT(sleeps, kMessages * kReceivers / 4);
}

TEST_P(LanesPeersTest, AnIdleReceiverSleepsOnTheSocketAndComesBackToTheRing) {
  const Echoes echoes(context(), 1);
  internal::SharedState& state = SharedStateOf(echoes.out);
  for (int round = 0; round < 3; ++round) {
    ASSERT_TRUE(Eventually(
        [&] { return state.socket_sleeps != state.socket_sleeps_ended; }));
    const uint64_t before = state.ring.written();
    ASSERT_TRUE(Eventually([&] {
      for (int i = 0; i < 10; ++i) echoes.ExpectEcho(i);
      return state.ring.written() != before;
    }));
  }
}

TEST_P(LanesPeersTest, AReceiverThatIsStoppedAsItIsWokenHoldsUpNoMessage) {
  const Echoes echoes(context(), 3);
  for (int round = 0; round < 12; ++round) {
    for (int i = 0; i < 5; ++i) echoes.ExpectEcho(i);
    const pid_t stopped[] = {echoes.children[round % 3].pid(),
                             echoes.children[(round + 1) % 3].pid()};
    for (const pid_t pid : stopped) kill(pid, SIGSTOP);
    ASSERT_OK(echoes.out.sender.Send(round));
    // One may have taken it before it stopped; else the third must.
    internal::SharedState& state = SharedStateOf(echoes.out);
    EXPECT_TRUE(Eventually([&] { return state.ring.size() == 0; }));
    for (const pid_t pid : stopped) kill(pid, SIGCONT);
    EXPECT_EQ(echoes.back.receiver.Receive(kPatience).value(), round);
  }
}

TEST_P(LanesPeersTest, TheNextSendSeesThatTheLastReceiverWasKilled) {
  Channel<int> channel = MakeChannel<int>().value();
  const auto hang = [](const Receiver<int>&) { test::Hang(); };
  auto child = Launch(context(), hang, channel.receiver).value();
  channel.receiver.Close();
  ASSERT_OK(channel.sender.Send(1));
  ASSERT_OK(child.Stop(absl::ZeroDuration()));
  EXPECT_TRUE(Fails(channel.sender.Send(2), Code::kFailedPrecondition));
}

}  // namespace
}  // namespace tine
