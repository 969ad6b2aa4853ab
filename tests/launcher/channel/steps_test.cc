// A peer is frozen at each step of a send and of a receive, in each lane, while
// the others go on. It is then killed, or let go on too.

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/channel/channel.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/launcher/channel/lanes.h"
#include "tine/tests/support/board.h"
#include "tine/tests/support/stepper.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::Board;
using test::Item;
using test::kPatience;
using test::Lane;
using Numbers = std::vector<int>;

constexpr int kCapacity = 3;
constexpr int kVictimsNumber = -1;

// Stops itself before and after the call under test. A first call, on a channel
// of its own, keeps one-time work out of the steps.
Numbers Victim(const Channel<Item>& channel, const Board& board, bool sends,
               Lane lane) {
  const Channel<Item> own = MakeChannel<Item>().value();
  const Item item = Item::For(lane, kVictimsNumber);
  own.sender.Send(item).IgnoreError();
  own.receiver.Receive().IgnoreError();
  Numbers numbers;
  numbers.reserve(1 + kCapacity);
  const auto receive = [&] {
    const absl::StatusOr<Item> got = channel.receiver.TryReceive();
    if (got.ok()) numbers.push_back(got->Check());
    return got.ok();
  };
  raise(SIGSTOP);
  if (!sends) receive();
  if (sends && channel.sender.TrySend(item).ok()) numbers = {kVictimsNumber};
  board[0] = 1;
  raise(SIGSTOP);
  while (!sends && receive()) {
  }
  return numbers;
}

// The peers that go on: they send 0, 1, 2 and so on, and receive.
class Survivors {
 public:
  const Channel<Item>& channel() const { return channel_; }

  bool Send(Lane lane) {
    const absl::Status sent = channel_.sender.TrySend(Item::For(lane, sent_));
    EXPECT_TRUE(sent.ok() ||
                test::Fails(sent, absl::StatusCode::kUnavailable, "is full"))
        << sent;
    sent_ += sent.ok() ? 1 : 0;
    return sent.ok();
  }

  int Drain() {
    for (int count = 0;; ++count) {
      const absl::StatusOr<Item> item = channel_.receiver.TryReceive();
      if (absl::IsUnavailable(item.status())) return count;
      received_.push_back(item.value().Check());
    }
  }

  void ExpectTheWholeCapacity() {
    for (const Lane lane : {Lane::kRing, Lane::kSocket, Lane::kRing}) {
      while (Send(lane)) {
      }
      EXPECT_EQ(Drain(), kCapacity);
    }
  }

  int sent() const { return sent_; }
  const Numbers& received() const { return received_; }

 private:
  Channel<Item> channel_ = MakeChannel<Item>({.capacity = kCapacity}).value();
  int sent_ = 0;
  Numbers received_;
};

void CheckAccounts(const Survivors& others, const Numbers& victims, bool sends,
                   bool kills) {
  Numbers all = others.received();
  const size_t from_victim = std::erase(all, kVictimsNumber);
  EXPECT_TRUE(std::ranges::is_sorted(all));
  EXPECT_TRUE(std::ranges::is_sorted(victims));
  if (sends) {
    EXPECT_TRUE(kills ? from_victim <= 1 : from_victim == victims.size());
  } else {
    all.insert(all.end(), victims.begin(), victims.end());
    // A killed receiver may have taken the first.
    if (kills && all.front() != 0) all.push_back(0);
    std::ranges::sort(all);
  }
  Numbers expected(others.sent());
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(all, expected);
}

// Returns false if the call was over after that many steps.
bool Try(const Context& context, bool sends, Lane lane, bool kills, int steps) {
  Survivors others;
  const Board board = Board::Make();
  auto victim =
      Launch(context, &Victim, others.channel(), board, sends, lane).value();
  EXPECT_TRUE(test::Eventually([&] { return test::IsStopped(victim.pid()); }));
  others.Send(sends ? Lane::kRing : lane);
  test::Stepper stepper(
      victim.pid(),
      std::as_bytes(std::span(&test::SharedStateOf(others.channel()), 1)));
  if (!stepper.AttachOrSkip()) return false;
  for (int step = 0; step < steps && board[0] == 0; ++step) {
    lane == Lane::kRing ? stepper.NextStep() : stepper.NextSystemCall();
  }
  stepper.Detach();
  const bool was_over = board[0] == 1;

  others.ExpectTheWholeCapacity();
  // A stale reader of the socket must not take the second of these first.
  others.Send(Lane::kRing);
  others.Send(Lane::kSocket);
  if (kills) EXPECT_OK(victim.Signal(SIGKILL));
  EXPECT_TRUE(test::Eventually([&] {
    victim.Signal(SIGCONT).IgnoreError();
    return victim.done();
  }));
  const Numbers victims = kills ? Numbers() : victim.Join(kPatience).value();
  others.Drain();
  others.ExpectTheWholeCapacity();
  others.Send(Lane::kRing);
  EXPECT_FALSE(test::SharedStateOf(others.channel()).ring.closed());
  others.Drain();
  CheckAccounts(others, victims, sends, kills);
  return !was_over;
}

void TryEachStep(const Context& context, bool sends, Lane lane) {
  test::ForEachStep([&](bool kills, int steps) {
    return Try(context, sends, lane, kills, steps);
  });
}

TINE_TEST_SUITE(ChannelStepsTest);

TEST_P(ChannelStepsTest, SendingByTheRing) {
  TryEachStep(context(), true, Lane::kRing);
}

TEST_P(ChannelStepsTest, ReceivingByTheRing) {
  TryEachStep(context(), false, Lane::kRing);
}

TEST_P(ChannelStepsTest, SendingByTheSocket) {
  TryEachStep(context(), true, Lane::kSocket);
}

TEST_P(ChannelStepsTest, ReceivingByTheSocket) {
  TryEachStep(context(), false, Lane::kSocket);
}

}  // namespace
}  // namespace tine
