// The ring and the spinner alone, within one process.

#include "tine/launcher/internal/transport/ring.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <utility>

#include "gtest/gtest.h"
#include "tine/launcher/internal/transport/spinner.h"

namespace tine::internal {
namespace {

using Taken = Ring::Taken;
using Written = Ring::Written;

std::string BodyOf(uint64_t label, size_t size) {
  std::string body(size, static_cast<char>(label));
  if (size > 0) body.back() = static_cast<char>(~label);
  return body;
}

class RingTest : public testing::Test {
 protected:
  const std::unique_ptr<Ring> ring_ = std::make_unique<Ring>();
  Ring::Record record_ = {};
};

TEST_F(RingTest, ActsAsAQueueOverManyLaps) {
  std::mt19937 random(1);
  std::deque<std::string> expected;
  uint64_t written = 0;
  for (int step = 0; step < 50'000; ++step) {
    if (random() % 2 == 0) {
      const std::string body =
          BodyOf(written, random() % (step % 9 ? 20 : Ring::kLargestBody + 1));
      const Written outcome = ring_->Write(written, body, 50);
      ASSERT_EQ(outcome == Written::kFull, expected.size() == 50);
      ASSERT_TRUE(outcome == Written::kYes || !expected.empty());
      if (outcome != Written::kYes) continue;
      expected.push_back(body);
      ASSERT_EQ(ring_->written(), ++written);
    } else if (expected.empty()) {
      ASSERT_EQ(ring_->Take(record_), Taken::kEmpty);
    } else {
      ASSERT_EQ(ring_->Take(record_), Taken::kYes);
      ASSERT_EQ(record_.label, written - expected.size());
      ASSERT_EQ(record_.body(), expected.front());
      expected.pop_front();
    }
    ASSERT_EQ(ring_->size(), expected.size());
    ASSERT_EQ(ring_->HasFewerThan(7), expected.size() < 7);
  }
}

TEST_F(RingTest, RefusesABodyPastTheLargest) {
  EXPECT_EQ(ring_->Write(0, BodyOf(0, Ring::kLargestBody + 1)),
            Written::kNoSpace);
  EXPECT_EQ(ring_->Write(0, BodyOf(0, Ring::kLargestBody)), Written::kYes);
}

TEST_F(RingTest, AClosedRingGivesWhatItHasAndTakesNothing) {
  ASSERT_EQ(ring_->Write(1, "a"), Written::kYes);
  ring_->Close();
  EXPECT_EQ(ring_->Write(2, "b"), Written::kClosed);
  EXPECT_EQ(ring_->Take(record_), Taken::kYes);
  EXPECT_EQ(ring_->Take(record_), Taken::kEmpty);
  ring_->ReopenIf([] { return false; });
  EXPECT_TRUE(ring_->closed());
  ring_->ReopenIf([&] {
    ring_->Close();
    return true;
  });
  EXPECT_TRUE(ring_->closed());
  ring_->ReopenIf([] { return true; });
  EXPECT_EQ(ring_->Write(2, "b"), Written::kYes);
}

TEST_F(RingTest, AnyChangedByteOfARecordIsNoticedAndCostsOnlyWhatWaited) {
  const std::string body = "a body of twenty-four by";
  for (size_t at = 0; at < 16 + body.size(); ++at) {
    const auto ring = std::make_unique<Ring>();
    ASSERT_EQ(ring->Write(7, body), Written::kYes);
    auto* bytes = reinterpret_cast<char*>(ring.get());
    char* record = std::ranges::search(bytes, bytes + sizeof(Ring),
                                       body.begin(), body.end())
                       .begin() -
                   16;
    record[at] ^= 1;
    EXPECT_EQ(ring->Take(record_), Taken::kDamaged) << at;
    ASSERT_EQ(ring->Write(8, "next"), Written::kYes);
    ASSERT_EQ(ring->Take(record_), Taken::kYes);
    EXPECT_EQ(record_.body(), "next");
  }
}

TEST_F(RingTest, EachRecordReachesOneOfSeveralReadersWholeAndInOrder) {
  constexpr uint64_t kRecords = 30'000;
  std::atomic<uint64_t> taken = 0;
  std::atomic<uint64_t> sum = 0;
  const auto read = [&] {
    Ring::Record record;
    for (uint64_t last = 0; taken < kRecords;) {
      const Taken outcome = ring_->Take(record);
      if (outcome == Taken::kEmpty) {
        std::this_thread::yield();
        continue;
      }
      ++taken;
      sum += record.label;
      EXPECT_EQ(outcome, Taken::kYes);
      EXPECT_LT(std::exchange(last, record.label), record.label);
      EXPECT_EQ(record.body(), BodyOf(record.label, record.label % 300));
    }
  };
  {
    const std::jthread readers[] = {std::jthread(read), std::jthread(read),
                                    std::jthread(read)};
    for (uint64_t label = 1; label <= kRecords; ++label) {
      while (ring_->Write(label, BodyOf(label, label % 300)) != Written::kYes) {
        std::this_thread::yield();
      }
    }
  }
  EXPECT_EQ(sum, kRecords * (kRecords + 1) / 2);
}

TEST(SpinnerTest, SpinsEverMoreSeldomInVainAndRecovers) {
  Spinner spinner;
  int spins = 0;
  for (int wait = 0; wait < 5000; ++wait) {
    bool looked = false;
    EXPECT_FALSE(spinner.Until([&] { return !(looked = true); }));
    spins += looked ? 1 : 0;
  }
  EXPECT_GT(spins, 5);
  EXPECT_LT(spins, 20);
  int hits = 0;
  for (int wait = 0; wait < 5000; ++wait) {
    hits += spinner.Until([] { return true; }) ? 1 : 0;
  }
  EXPECT_GT(hits, 3900);
}

}  // namespace
}  // namespace tine::internal
