// Messages go out on one channel and come back on another, by way of children
// that are killed, stopped and short of memory at random.

#include "tine/tests/support/chaos.h"

#include <array>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/channel/channel.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::Board;
using test::Exposed;
using test::IsInjected;

constexpr int kCapacity = 4;
constexpr absl::Duration kBriefly = absl::Milliseconds(2);

// The cells of the board.
enum Cell : uint8_t { kFailedReceives, kStop };

struct Item {
  int32_t number = 0;
  std::string text = {};
  Tensor tensor = {};
  static constexpr auto kTineFields =
      std::tuple(&Item::number, &Item::text, &Item::tensor);
};

size_t TextSize(int32_t number) { return number % 7 == 0 ? 5000 : number % 50; }

Item MakeItem(int32_t number) {
  const int64_t size = number % 5 == 0 ? 17'000 : 3;
  const Tensor tensor = Tensor::Empty({size}, {.dtype = DType::kInt32,
                                               .shared = number % 4 == 0,
                                               .recycled = number % 4 == 1})
                            .value();
  const auto values = tensor.values<int32_t>().value();
  values.front() = values.back() = number;
  return {number, std::string(TextSize(number), static_cast<char>(number)),
          tensor};
}

bool IsIntact(const Item& item) {
  const auto values = item.tensor.values<const int32_t>().value();
  return values.front() == item.number && values.back() == item.number &&
         item.text ==
             std::string(TextSize(item.number), static_cast<char>(item.number));
}

bool MayBeRepeated(const absl::Status& error) {
  return absl::IsDeadlineExceeded(error) || absl::IsResourceExhausted(error);
}

absl::Status Relay(const Receiver<Item>& input, const Sender<Item>& output,
                   const Board& board, const test::ChildFaults& faults) {
  const test::Shelter shelter;
  while (board[kStop] == 0) {
    faults.Apply();
    auto item = Exposed([&] { return input.Receive(kBriefly); });
    if (absl::IsResourceExhausted(item.status())) ++board[kFailedReceives];
    if (MayBeRepeated(item.status())) continue;
    if (!item.ok()) return item.status();
    absl::Status sent;
    do {
      // NOLINTNEXTLINE(bugprone-use-after-move): a failed send gives it back.
      sent = Exposed([&] { return output.Send(std::move(*item), kBriefly); });
    } while (MayBeRepeated(sent));
    if (!sent.ok()) return sent;
  }
  return absl::OkStatus();
}

class Circuit {
 public:
  Circuit(Context context, test::Chaos& chaos)
      : context_(std::move(context)), chaos_(chaos) {}

  void Run() {
    while (!chaos_.done() && !testing::Test::HasFailure()) {
      for (std::optional<Process<void>>& relay : relays_) {
        if (HasEnded(relay)) Start(relay);
      }
      for (int i = 0; i < kCapacity; ++i) Send();
      // Unhurried, so that the relays often find the channel full.
      usleep(500);
      while (Receive(back_, absl::ZeroDuration())) {
      }
    }
    board_[kStop] = 1;
    for (std::optional<Process<void>>& relay : relays_) {
      ASSERT_TRUE(test::Eventually([&] {
        Receive(back_, kBriefly);
        return HasEnded(relay);
      }));
    }
    for (const Channel<Item>* channel : {&out_, &back_}) {
      while (Receive(*channel, absl::ZeroDuration())) {
      }
      int room = 0;
      while (channel->sender.TrySend({}).ok()) ++room;
      EXPECT_EQ(room, kCapacity);
    }
    // A message is lost only with an error, or with the relay that had it.
    EXPECT_LE(std::ranges::count(arrived_, false),
              deaths_ + board_[kFailedReceives]);
  }

 private:
  void Start(std::optional<Process<void>>& relay) {
    auto launched = Exposed([&] {
      return Launch(context_, &Relay, out_.receiver, back_.sender, board_,
                    chaos_.child_faults());
    });
    if (launched.ok()) {
      relay = *std::move(launched);
    } else {
      EXPECT_TRUE(IsInjected(launched.status())) << launched.status();
      ++deaths_;
    }
  }

  bool HasEnded(std::optional<Process<void>>& relay) {
    if (!relay) return true;
    if (!relay->done()) return false;
    const absl::Status status = relay->Join();
    EXPECT_TRUE(status.ok() || IsInjected(status)) << status;
    if (!status.ok()) ++deaths_;
    relay.reset();
    return true;
  }

  void Send() {
    Item item = MakeItem(static_cast<int32_t>(arrived_.size()));
    const absl::Status sent =
        Exposed([&] { return out_.sender.TrySend(std::move(item)); });
    if (sent.ok()) arrived_.push_back(false);
    EXPECT_TRUE(sent.ok() || absl::IsUnavailable(sent) || IsInjected(sent))
        << sent;
  }

  // False if the channel is empty.
  bool Receive(const Channel<Item>& channel, absl::Duration timeout) {
    const auto item =
        Exposed([&] { return channel.receiver.Receive(timeout); });
    if (item.ok()) {
      EXPECT_TRUE(IsIntact(*item)) << item->number;
      EXPECT_FALSE(arrived_.at(item->number)) << item->number;
      arrived_.at(item->number) = true;
    } else if (absl::IsResourceExhausted(item.status())) {
      ++board_[kFailedReceives];
    } else {
      EXPECT_TRUE(absl::IsDeadlineExceeded(item.status())) << item.status();
      return false;
    }
    return true;
  }

  const Context context_;
  test::Chaos& chaos_;
  const Board board_ = Board::Make();
  Channel<Item> out_ = MakeChannel<Item>({.capacity = kCapacity}).value();
  Channel<Item> back_ = MakeChannel<Item>({.capacity = kCapacity}).value();
  std::array<std::optional<Process<void>>, 3> relays_;
  // By the number of each message that was sent.
  std::vector<bool> arrived_;
  int deaths_ = 0;
};

TINE_TEST_SUITE(ChannelChaosTest);

TEST_P(ChannelChaosTest, MessagesArriveWholeAndOnceOrAreAccountedFor) {
  test::RunWithChaos(
      {.allocations_per_parent_failure = 400,
       .allocations_per_child_failure = 200},
      [&](test::Chaos& chaos) { Circuit(context(), chaos).Run(); });
}

}  // namespace
}  // namespace tine
