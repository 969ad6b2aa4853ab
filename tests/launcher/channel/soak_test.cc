// Messages of mixed sizes, with readers killed at random: nothing may grow.
// TINE_SOAK_MESSAGES sets how many.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tine/core/memory/idle_memory.h"
#include "tine/launcher/channel/channel.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/core/memory/memory_files.h"
#include "tine/tests/serialization/samples.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::First;
using test::kPatience;

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kIdleLimit = 32 * kMiB;

struct Item {
  int32_t number = 0;
  std::string text = {};
  Tensor tensor = {};
  static constexpr auto kTineFields =
      std::tuple(&Item::number, &Item::text, &Item::tensor);
};

struct Usage {
  int64_t descriptors = 0;
  int64_t mappings = 0;
  int64_t heap_bytes = 0;
  int64_t shared_bytes = 0;
  static constexpr auto kTineFields =
      std::tuple(&Usage::descriptors, &Usage::mappings, &Usage::heap_bytes,
                 &Usage::shared_bytes);
};

std::ostream& operator<<(std::ostream& out, const Usage& usage) {
  return out << usage.descriptors << " descriptors, " << usage.mappings
             << " mappings, " << usage.heap_bytes / 1024 << " KiB private, "
             << usage.shared_bytes / 1024 << " KiB shared";
}

Usage Measure() {
  return {test::DescriptorCount(), test::MappingCount(),
          test::MemoryOf(getpid(), "Anonymous"),
          std::max(test::MemoryFileBytes(), test::MappedBufferBytes())};
}

Item MakeItem(int32_t number, std::mt19937_64& random) {
  // From 4 bytes to 1 MiB, even on a logarithmic scale.
  const auto size = static_cast<int64_t>(1 + random() % (1 << random() % 19));
  const uint64_t kind = random() % 4;
  Item item{number, std::string(random() % (1 << random() % 18), 'x'),
            *Tensor::Empty({size}, {.dtype = DType::kInt32,
                                    .shared = kind == 0,
                                    .recycled = kind == 1})};
  First(item.tensor)[0] = First(item.tensor)[size - 1] = number;
  return item;
}

bool IsIntact(const Item& item) {
  return First(item.tensor)[0] == item.number &&
         First(item.tensor)[item.tensor.size() - 1] == item.number;
}

// Holds its last few items, so that it dies with leases and would see a buffer
// reused too soon. Measures itself every 200.
absl::StatusOr<std::vector<Usage>> Read(const Receiver<Item>& input) {
  std::deque<Item> held;
  std::vector<Usage> samples;
  for (int count = 0;; ++count) {
    if (count % 200 == 0) samples.push_back(Measure());
    absl::StatusOr<Item> item = input.Receive(kPatience);
    if (absl::IsOutOfRange(item.status())) break;
    if (!item.ok()) return item.status();
    held.push_back(*std::move(item));
    if (!std::ranges::all_of(held, IsIntact)) {
      return absl::DataLossError("An item changed");
    }
    if (held.size() > 3) held.pop_front();
  }
  samples.push_back(Measure());
  return samples;
}

Usage Peak(absl::Span<const Usage> samples) {
  Usage peak;
  for (const Usage& sample : samples) {
    std::apply(
        [&](auto... field) {
          ((peak.*field = std::max(peak.*field, sample.*field)), ...);
        },
        Usage::kTineFields);
  }
  return peak;
}

// The caches of buffers may fill late, so the slack is their bound: 128 buffers
// for sending, and 256 mappings for receiving.
void ExpectFlat(const char* who, absl::Span<const Usage> samples) {
  ASSERT_GE(samples.size(), 2) << who;
  const Usage early = Peak(samples.first(samples.size() / 2));
  const Usage late = Peak(samples.subspan(samples.size() / 2));
  std::cout << who << ", first half:  " << early << "\n"
            << who << ", second half: " << late << "\n";
  EXPECT_LE(late.descriptors, early.descriptors + 128) << who;
  EXPECT_LE(late.mappings, early.mappings + 256) << who;
  EXPECT_LE(late.shared_bytes, 2 * kIdleLimit) << who;
  if (!test::kAddressSanitizer && !test::kThreadSanitizer) {
    // Sanitizers hold on to freed memory.
    EXPECT_LE(late.heap_bytes, early.heap_bytes + 2 * kMiB) << who;
  }
}

TINE_TEST_SUITE(SoakTest);

TEST_P(SoakTest, MemoryDescriptorsAndMappingsStayFlat) {
  const char* setting = std::getenv("TINE_SOAK_MESSAGES");
  const int messages = setting != nullptr ? std::stoi(setting) : 4000;
  SetIdleMemoryLimit(kIdleLimit);
  // What the first launch opens stays open.
  ASSERT_OK(Launch(context(), [] {}).value().Join(kPatience));
  const int descriptors = test::DescriptorCount();

  std::vector<Usage> samples;
  int kills = 0;
  {
    Channel<Item> channel = MakeChannel<Item>({.capacity = 8}).value();
    const auto start = [&] {
      return Launch(context(), &Read, channel.receiver).value();
    };
    auto survivor = start();
    std::array victims = {start(), start()};
    std::mt19937_64 random(1);
    for (int i = 0; i < messages; ++i) {
      ASSERT_OK(channel.sender.Send(MakeItem(i, random), kPatience));
      if (random() % 100 == 0) {
        auto& victim = victims[random() % 2];
        ASSERT_OK(victim.Signal(SIGKILL));
        ASSERT_TRUE(test::Fails(victim.Join(kPatience),
                                absl::StatusCode::kAborted, "SIGKILL"));
        victim = start();
        ++kills;
      }
      if (i % 200 == 199) samples.push_back(Measure());
    }
    channel.sender.Close();
    for (auto& victim : victims) EXPECT_OK(victim.Join(kPatience));
    std::cout << messages << " messages, " << kills << " readers killed\n";
    ExpectFlat("Sender", samples);
    ExpectFlat("Reader", survivor.Join(kPatience).value());
  }
  ReleaseIdleMemory();
  EXPECT_TRUE(
      test::Eventually([&] { return test::DescriptorCount() <= descriptors; }));
  EXPECT_EQ(test::MemoryFileBytes(), 0);
  EXPECT_EQ(test::MappedBufferBytes(), 0);
}

}  // namespace
}  // namespace tine
