#include "tine/serialization/adapters/capnp.h"

#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tine/launcher/channel/channel.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/process.h"
#include "tine/serialization/serialize.h"
#include "tine/tests/serialization/job.capnp.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::Fails;
using Code = absl::StatusCode;
using Job = CapnpMessage<test::Job>;

Job Named(const char* name) {
  Job job;
  job.builder().setName(name);
  return job;
}

Job Chain(int length) {
  Job job;
  test::Job::Builder last = job.builder();
  for (int i = 1; i < length; ++i) last = last.initNext();
  return job;
}

TEST(CapnpTest, CopiesAreDeep) {
  const Job first = Named("first");
  Job copy = first;
  copy.builder().setName("copy");
  EXPECT_STREQ(first.reader().getName().cStr(), "first");
  copy = first;
  EXPECT_STREQ(Job(copy.reader()).reader().getName().cStr(), "first");
}

TEST(CapnpTest, SerializesInsideOtherValues) {
  const std::string bytes = Serialize(std::vector{Job(), Named("b")}).value();
  const auto jobs = Deserialize<std::vector<Job>>(bytes).value();
  ASSERT_EQ(jobs.size(), 2);
  EXPECT_EQ(jobs[0].reader().getPriority(), 5);
  EXPECT_STREQ(jobs[1].reader().getName().cStr(), "b");
  EXPECT_TRUE(Fails(Deserialize<std::vector<CapnpMessage<test::Other>>>(bytes),
                    Code::kInvalidArgument, "capnp<"));
}

TEST(CapnpTest, WhatIsWrittenCanBeReadHoweverDeep) {
  EXPECT_OK(Deserialize<Job>(Serialize(Chain(kMaxCapnpNesting)).value()));
  EXPECT_TRUE(Fails(Serialize(Chain(kMaxCapnpNesting + 1)),
                    Code::kResourceExhausted, "64 levels"));
}

TEST(CapnpTest, ABadPointerIsRefusedOnArrival) {
  std::string bytes = Serialize(Named("marker")).value();
  // The struct's three pointers come just before its text.
  const size_t name_pointer = bytes.find("marker") - 24;
  bytes[name_pointer + 6] = '\x7f';
  EXPECT_TRUE(Fails(Deserialize<Job>(bytes), Code::kDataLoss, "bounds"));
}

using Marks = CapnpMessage<test::Marks>;

TEST(CapnpTest, ElementsThatTakeNoRoomAreRead) {
  Marks marks;
  marks.builder().initVoids(500'000'000);
  marks.builder().initNested(2).init(1, 1000);
  marks.builder().initMore(2)[1].initEmpties(65'536);
  const Marks back = Deserialize<Marks>(Serialize(marks).value()).value();
  EXPECT_EQ(back.reader().getVoids().size(), 500'000'000);
  EXPECT_EQ(back.reader().getNested()[1].size(), 1000);
  EXPECT_EQ(back.reader().getMore()[1].getEmpties().size(), 65'536);
}

TEST(CapnpTest, TooManyEmptyStructsAreRefusedOnBothSides) {
  Marks marks;
  marks.builder().initMore(2)[1].initEmpties(0xabcd);
  std::string bytes = Serialize(marks).value();
  // The list's tag holds its length times 4.
  bytes.at(bytes.rfind("\x34\xaf\x02") + 3) = '\x7f';
  EXPECT_TRUE(
      Fails(Deserialize<Marks>(bytes), Code::kResourceExhausted, "no fields"));
  marks.builder().initEmpties(0xabcd);
  EXPECT_TRUE(Fails(Serialize(marks), Code::kResourceExhausted, "no fields"));
}

TINE_TEST_SUITE(CapnpLaunchTest);

TEST_P(CapnpLaunchTest, ASmallMessageArrivesAtAnyOffset) {
  using Pair = std::pair<std::string, Job>;
  const auto echo = [](Pair pair) { return pair; };
  Pool<> pool = LaunchPool(context(), {.workers = 1}).value();
  const Channel<Pair> channel = MakeChannel<Pair>().value();
  for (size_t offset = 0; offset < 8; ++offset) {
    const Pair sent(std::string(offset, 'x'), Named("tiny"));
    ASSERT_OK(channel.sender.Send(sent));
    std::vector<Pair> copies =
        pool.MapAll(echo, std::vector(300, sent)).value();
    copies.push_back(channel.receiver.Receive().value());
    copies.push_back(pool.Submit(echo, sent).Get(test::kPatience).value());
    copies.push_back(
        Launch(context(), echo, sent)->Join(test::kPatience).value());
    for (const Pair& copy : copies) {
      ASSERT_STREQ(copy.second.reader().getName().cStr(), "tiny");
    }
  }
}

TEST_P(CapnpLaunchTest, AFieldCanBeFetchedPastTheTraversalLimit) {
  Job job = Named("in");
  job.builder().initPayload(1 << 20)[12345] = 3;
  auto child = Launch(
      context(),
      [](Job job) {
        int sum = 0;
        for (int i = 0; i < 1000; ++i) sum += job.reader().getPayload()[12345];
        job.builder().setPriority(sum);
        return job;
      },
      job);
  const Job result = child.value().Join(test::kPatience).value();
  EXPECT_EQ(result.reader().getPriority(), 3000);
  EXPECT_STREQ(result.reader().getName().cStr(), "in");
}

}  // namespace
}  // namespace tine
