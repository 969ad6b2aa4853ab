// Channels whose peers are stopped, whose threads are cancelled, or that run
// out of memory or mappings.

#include <pthread.h>
#include <sys/mman.h>

#include <csignal>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "tine/core/memory/idle_memory.h"
#include "tine/launcher/channel/channel.h"
#include "tine/launcher/channel/internal/turn_lock.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/core/memory/memory_files.h"
#include "tine/tests/serialization/samples.h"
#include "tine/tests/support/board.h"
#include "tine/tests/support/failing_allocations.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::Board;
using test::Exposed;
using test::Fails;
using test::Iota;
using test::kPatience;
using Code = absl::StatusCode;

TINE_TEST_SUITE(ChannelFaultsTest);

// Sends until the channel is full, and gives how many messages that took.
template <typename T>
int Fill(const Sender<T>& sender) {
  int count = 0;
  absl::Status status;
  while ((status = sender.TrySend(T())).ok()) ++count;
  EXPECT_TRUE(Fails(status, Code::kUnavailable, "full"));
  return count;
}

void StayInMidSend(const Sender<int>& sender, const Board& board) {
  const internal::TurnLock lock(*sender.PollableFd(), internal::kNever);
  ++board[0];
  test::Hang();
}

TEST_P(ChannelFaultsTest, SendersThatAreStoppedInMidSendArePassedOver) {
  const auto channel = MakeChannel<int>({.capacity = 16}).value();
  const Board board = Board::Make();
  std::vector<Process<void>> stopped;
  for (int count = 1; count <= 2; ++count) {
    stopped.push_back(
        Launch(context(), &StayInMidSend, channel.sender, board).value());
    board.Await(0, count);
    test::Stop(stopped.back().pid());
  }
  EXPECT_EQ(Fill(channel.sender), 16);
}

TEST_P(ChannelFaultsTest, ATimeoutFiresWhileARunningSenderIsInMidSend) {
  const auto channel = MakeChannel<int>().value();
  const Board board = Board::Make();
  auto stuck = Launch(context(), &StayInMidSend, channel.sender, board).value();
  board.Await(0);
  EXPECT_TRUE(Fails(channel.sender.Send(1, absl::Milliseconds(1)),
                    Code::kDeadlineExceeded, "mid-send"));
  EXPECT_TRUE(Fails(channel.sender.TrySend(1), Code::kUnavailable, "mid-send"));
  EXPECT_TRUE(Fails(channel.receiver.TryReceive(), Code::kUnavailable));
}

TEST_P(ChannelFaultsTest, ACancelledThreadLeavesTheChannelWhole) {
  if (test::kSanitized) {
    GTEST_SKIP() << "Sanitizers lose track of a cancelled thread's stack";
  }
  const auto cancel_during = [](absl::FunctionRef<void()> call) {
    std::thread thread([&] {
      call();
      ADD_FAILURE() << "The thread was not cancelled";
    });
    pthread_cancel(thread.native_handle());
    thread.join();
  };
  const auto channel = MakeChannel<int>({.capacity = 2}).value();
  const auto send = [&] { channel.sender.Send(1, kPatience).IgnoreError(); };
  cancel_during([&] { channel.receiver.Receive(kPatience).IgnoreError(); });
  cancel_during([&] {
    const absl::Time end = absl::Now() + kPatience;
    while (absl::Now() < end) channel.receiver.TryReceive().IgnoreError();
  });
  {
    const Board board = Board::Make();
    auto stuck = Launch(context(), &StayInMidSend, channel.sender, board);
    board.Await(0);
    cancel_during(send);
  }
  EXPECT_EQ(Fill(channel.sender), 2);
  cancel_during(send);
  EXPECT_EQ(channel.receiver.TryReceive().value(), 0);
  EXPECT_EQ(Fill(channel.sender), 1);
}

// Has a part that travels in each of the ways.
struct Parcel {
  std::string text = {};
  Tensor copied = {};
  Tensor shared = {};
  Sender<int> reply = {};
  static constexpr auto kTineFields = std::tuple(
      &Parcel::text, &Parcel::copied, &Parcel::shared, &Parcel::reply);
};

bool Succeeded(const absl::Status& status) {
  EXPECT_TRUE(status.ok() || absl::IsResourceExhausted(status)) << status;
  return status.ok();
}

void SendAndReceive(const Parcel& parcel) {
  const auto channel =
      Exposed([] { return MakeChannel<Parcel>({.capacity = 2}); });
  if (!Succeeded(channel.status())) return;
  const bool sent =
      Succeeded(Exposed([&] { return channel->sender.Send(parcel); }));
  auto received = Exposed([&] { return channel->receiver.TryReceive(); });
  if (!sent) {
    EXPECT_FALSE(received.ok());
  } else if (Succeeded(received.status())) {
    EXPECT_EQ(received->text, parcel.text);
    EXPECT_TRUE(test::SameTensor(received->copied, parcel.copied));
    EXPECT_TRUE(test::SameTensor(received->shared, parcel.shared));
  }
  // An error may have come before the message was taken.
  channel->receiver.TryReceive().IgnoreError();
  EXPECT_EQ(Fill(channel->sender), 2);
}

TEST(ChannelMemoryTest, AFailedAllocationFailsOneCallAndLeaksNothing) {
  const auto replies = MakeChannel<int>().value();
  const Parcel parcel{std::string(10'000, 'x'), Iota({20'000}),
                      Iota({20'000}, {.shared = true}), replies.sender};
  ReleaseIdleMemory();
  const int descriptors = test::DescriptorCount();
  for (const int64_t in_a_row : {int64_t{1}, INT64_MAX}) {
    for (const bool reuses : {false, true}) {
      const auto scenario = [&] {
        if (!reuses) Exposed(&ReleaseIdleMemory);
        SendAndReceive(parcel);
      };
      EXPECT_GT(test::FailEachAllocation(scenario, in_a_row), 20);
      // No buffer stays marked as in use: the text and the tensor need two.
      EXPECT_LE(test::MemoryFileBytes(), (64 + 80 + 80) << 10);
    }
  }
  ReleaseIdleMemory();
  EXPECT_EQ(test::DescriptorCount(), descriptors);
  EXPECT_EQ(test::MappedBufferBytes(), 0);
}

// Receives once with no mapping to spare, and once with plenty.
std::pair<absl::Status, absl::StatusOr<Tensor>> ReceiveShortOfMappings(
    const Receiver<Tensor>& receiver, size_t most) {
  const size_t page = getpagesize();
  const size_t size = (most + 2) * page;
  auto* pages = static_cast<char*>(mmap(
      nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, /*fd=*/-1, 0));
  for (size_t at = page; at < size; at += 2 * page) {
    if (mprotect(pages + at, page, PROT_READ) != 0) break;
  }
  // Splitting stops a little short of the limit.
  while (mmap(nullptr, page, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) !=
         MAP_FAILED) {
  }
  absl::Status first = receiver.TryReceive().status();
  munmap(pages, size);
  return {std::move(first), receiver.TryReceive()};
}

TEST_P(ChannelFaultsTest, RunningOutOfMappingsCostsOneMessage) {
  const size_t most =
      std::stoul("0" + test::ReadFile("/proc/sys/vm/max_map_count"));
  if (test::kSanitized) {
    GTEST_SKIP() << "A sanitizer aborts when it cannot map memory";
  }
  if (most == 0 || most > 1 << 20) {
    GTEST_SKIP() << "vm.max_map_count is unknown, or too high to reach";
  }
  const auto channel = MakeChannel<Tensor>().value();
  ASSERT_OK(channel.sender.Send(Iota({20'000})));
  ASSERT_OK(channel.sender.Send(Iota({30'000})));
  const auto [first, second] =
      Launch(context(), &ReceiveShortOfMappings, channel.receiver, most)
          ->Join(kPatience)
          .value();
  EXPECT_TRUE(Fails(first, Code::kResourceExhausted));
  EXPECT_TRUE(test::SameTensor(second.value(), Iota({30'000})));
}

}  // namespace
}  // namespace tine
