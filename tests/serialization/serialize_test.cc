// The stored format: its compatibility, its limits and its checks.

#include "tine/serialization/serialize.h"

#include <capnp/message.h>
#include <capnp/serialize.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/cord.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/launcher/process/process.h"
#include "tine/serialization/value.capnp.h"
#include "tine/tests/serialization/samples.h"
#include "tine/tests/support/failing_allocations.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

namespace schema = internal::schema;
using test::Everything;
using test::Fails;
using testing::HasSubstr;
using Code = absl::StatusCode;

constexpr char kGolden[] = "tests/serialization/testdata/format1.bin";

// Bytes as a faulty or foreign writer might make them.
std::string Envelope(const char* type,
                     absl::FunctionRef<void(schema::Value::Builder)> fill,
                     uint32_t version = 1) {
  capnp::MallocMessageBuilder message;
  auto envelope = message.initRoot<schema::Envelope>();
  envelope.setMagic(0x656e6974);
  envelope.setVersion(version);
  envelope.setType(type);
  fill(envelope.initValue());
  const kj::Array<capnp::word> words = capnp::messageToFlatArray(message);
  return {words.asChars().begin(), words.asChars().size()};
}

TEST(SerializeTest, ReadsWhatFormat1Wrote) {
  EXPECT_TRUE(Deserialize<Everything>(test::ReadFile(kGolden)).value() ==
              test::MakeEverything());
}

// So that bytes written today stay readable by the first release.
TEST(SerializeTest, StillWritesFormat1) {
  EXPECT_TRUE(Serialize(test::MakeEverything()).value() ==
              test::ReadFile(kGolden));
}

TEST(SerializeTest, TheCapnpToolReadsTheBytes) {
  const std::string file = test::MakeFolder() / "value";
  test::WriteFile(file, Serialize(std::pair(-7, test::Iota({2, 3}))).value());
  auto tool = LaunchCommand({.process = {.standard_input = Stdio::File(file),
                                         .standard_output = Stdio::Capture()}},
                            {std::getenv("CAPNP"), "decode", "--short",
                             "serialization/value.capnp", "Envelope"})
                  .value();
  ASSERT_OK(tool.Join(test::kPatience));
  const std::string text = tool.captured_output().text;
  EXPECT_THAT(text, HasSubstr("version = 1, type = \"(i32,tensor)\""));
  EXPECT_THAT(text, HasSubstr("(signed = -7)"));
  EXPECT_THAT(text, HasSubstr("dtype = int32, shape = [2, 3]"));
}

TEST(SerializeTest, TheWrongTypeIsAnErrorThatNamesBoth) {
  const std::string bytes = Serialize(std::vector<int32_t>{1, 2}).value();
  EXPECT_TRUE(Fails(Deserialize<std::vector<float>>(bytes),
                    Code::kInvalidArgument, "block<i32>, not a block<f32>"));
  EXPECT_TRUE(Fails(Deserialize<std::string>(bytes), Code::kInvalidArgument));
}

TEST(SerializeTest, ANewerFormatSaysToUpgrade) {
  const auto seven = [](auto value) { value.setSigned(7); };
  EXPECT_EQ(Deserialize<int>(Envelope("i32", seven)).value(), 7);
  EXPECT_TRUE(Fails(Deserialize<int>(Envelope("i32", seven, 2)),
                    Code::kFailedPrecondition, "format 2"));
}

TEST(SerializeTest, ReadsFromAnyAddress) {
  const std::string shifted = "x" + Serialize(std::string("text")).value();
  EXPECT_EQ(
      Deserialize<std::string>(std::string_view(shifted).substr(1)).value(),
      "text");
}

TEST(SerializeTest, RefusesBytesThatAreCutExtendedOrForeign) {
  const std::string bytes = Serialize(std::string(100, 'x')).value();
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(Fails(Deserialize<std::string>(bytes.substr(0, size)),
                      Code::kDataLoss));
  }
  for (const std::string& other : {bytes + bytes, std::string(64, '\0'),
                                   std::string("{\"json\": \"text\"}")}) {
    EXPECT_TRUE(Fails(Deserialize<std::string>(other), Code::kDataLoss));
  }
}

TEST(SerializeTest, RefusesValuesThatBelieTheirType) {
  EXPECT_TRUE(Fails(
      Deserialize<int>(Envelope("i32", [](auto v) { v.setSigned(1LL << 31); })),
      Code::kDataLoss, "out of range"));
  EXPECT_TRUE(
      Fails(Deserialize<int>(Envelope("i32", [](auto v) { v.setReal(1); })),
            Code::kDataLoss, "wrong kind"));
  EXPECT_TRUE(Fails(Deserialize<std::vector<int>>(
                        Envelope("block<i32>", [](auto v) { v.initBytes(5); })),
                    Code::kDataLoss, "middle of a number"));
  for (const unsigned count : {1, 3}) {
    const std::string bytes = Envelope("(i32,i32)", [&](auto v) {
      for (auto part : v.initList(count)) part.setSigned(0);
    });
    EXPECT_TRUE(Fails(Deserialize<std::pair<int, int>>(bytes), Code::kDataLoss,
                      "parts"));
  }
  EXPECT_TRUE(
      Fails(Deserialize<Fd>(Envelope(
                "fd", [](auto v) { v.initList(1)[0].setDescriptor(0); })),
            Code::kDataLoss, "descriptor"));
}

absl::Status ReadTensor(const std::vector<int64_t>& shape,
                        const std::vector<int64_t>& strides, unsigned bytes,
                        uint16_t dtype = 0) {
  return Deserialize<Tensor>(
             Envelope("tensor",
                      [&](schema::Value::Builder value) {
                        auto out = value.initTensor();
                        out.setDtype(static_cast<schema::DType>(dtype));
                        out.setShape(kj::arrayPtr(shape.data(), shape.size()));
                        out.setStrides(
                            kj::arrayPtr(strides.data(), strides.size()));
                        out.initElements(bytes);
                      }))
      .status();
}

TEST(SerializeTest, ChecksATensorAgainstWhatArrived) {
  EXPECT_OK(ReadTensor({2, 3}, {}, 24));
  EXPECT_TRUE(Fails(ReadTensor({2, 3}, {}, 20), Code::kDataLoss));
  EXPECT_TRUE(Fails(ReadTensor({1LL << 40}, {}, 4), Code::kDataLoss));
  EXPECT_TRUE(Fails(ReadTensor({-1}, {}, 4), Code::kDataLoss));
  EXPECT_TRUE(Fails(ReadTensor({2}, {-1}, 8), Code::kDataLoss));
  EXPECT_TRUE(Fails(ReadTensor({2}, {5}, 8), Code::kDataLoss));
  EXPECT_TRUE(Fails(ReadTensor({2}, {1, 1}, 8), Code::kDataLoss));
  EXPECT_TRUE(Fails(ReadTensor({2}, {}, 8, 15), Code::kDataLoss));
  EXPECT_TRUE(Fails(ReadTensor({2}, {}, 8, 256), Code::kDataLoss));
  EXPECT_TRUE(Fails(ReadTensor({1LL << 32, 1LL << 32}, {}, 0),
                    Code::kResourceExhausted));
  EXPECT_TRUE(Fails(ReadTensor({2}, {1LL << 62}, 4), Code::kResourceExhausted));
  EXPECT_TRUE(Fails(ReadTensor(std::vector<int64_t>(33, 1), {}, 4),
                    Code::kResourceExhausted, "32"));
}

TEST(SerializeTest, StoresSharedTensorsByValueButNoDescriptor) {
  const Tensor shared = test::Iota({100'000}, {.shared = true});
  const Tensor copy = Deserialize<Tensor>(Serialize(shared).value()).value();
  EXPECT_TRUE(test::SameTensor(copy, shared));
  EXPECT_FALSE(copy.is_shared());
  EXPECT_TRUE(Fails(Serialize(Fd(dup(2))), Code::kInvalidArgument, "path"));
}

// Each link is two levels: the struct and the pointer.
struct Link {
  std::unique_ptr<Link> next;
  Tensor tensor;
  static constexpr auto kTineFields = std::tuple(&Link::next, &Link::tensor);
};

Link Chain(int length) {
  if (length == 1) return {};
  return {std::make_unique<Link>(Chain(length - 1)), {}};
}

TEST(LimitsTest, NestingIsAllowedUpToTheLimitAndNoFurther) {
  EXPECT_OK(Deserialize<Link>(Serialize(Chain(kMaxNesting / 2)).value()));
  EXPECT_TRUE(Fails(Serialize(std::tuple(Chain(kMaxNesting / 2))),
                    Code::kResourceExhausted, "100 levels"));
  const std::string deep =
      Envelope("{optional<^1>,tensor}", [](schema::Value::Builder value) {
        for (int i = 0; i < 10'000; ++i) {
          value = value.initList(2)[0].initList(1)[0];
        }
      });
  EXPECT_TRUE(
      Fails(Deserialize<Link>(deep), Code::kResourceExhausted, "100 levels"));
}

TEST(LimitsTest, SizesAreRefusedBeforeAnythingIsCopied) {
  // Its pages are never touched.
  const Tensor huge =
      Tensor::Empty({513 << 20}, {.dtype = DType::kUInt8}).value();
  EXPECT_TRUE(Fails(Serialize(huge), Code::kResourceExhausted, "512 MiB"));
  EXPECT_TRUE(Fails(Serialize(std::vector<bool>(23'000'000)),
                    Code::kResourceExhausted, "23000000 values"));
}

TEST(LimitsTest, PartsThatAreTooLargeOnlyTogetherAreNotCopiedEither) {
  const std::vector six(
      6, Tensor::Empty({400 << 20}, {.dtype = DType::kUInt8}).value());
  EXPECT_TRUE(Fails(Serialize(six), Code::kResourceExhausted, "the limit"));
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  EXPECT_LT(usage.ru_maxrss, 400 << 10) << "KiB at the peak";
}

TEST(LimitsTest, AFailedAllocationIsAnError) {
  const std::vector<std::string> words = {"one", std::string(100, 'x')};
  const auto scenario = [&] {
    const auto bytes = test::Exposed([&] { return Serialize(words); });
    const auto read = test::Exposed([&] {
      return bytes.ok() ? Deserialize<std::vector<std::string>>(*bytes)
                        : bytes.status();
    });
    EXPECT_TRUE(read.ok() ? *read == words
                          : absl::IsResourceExhausted(read.status()))
        << read.status();
  };
  EXPECT_GT(test::FailEachAllocation(scenario), 3);
}

TEST(LimitsTest, AStatusThatCouldNotBeReadIsNotWritten) {
  absl::Status status = absl::AbortedError("");
  for (int i = 0; i < 1000; ++i) status.SetPayload(std::to_string(i), {});
  EXPECT_OK(Deserialize<std::tuple<absl::Status>>(
      Serialize(std::tuple(status)).value()));
  status.SetPayload("one more", {});
  EXPECT_TRUE(Fails(Serialize(status), Code::kResourceExhausted, "payloads"));
}

TEST(SerializeTest, RandomNestedValuesSurvive) {
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    const test::Tree tree = test::RandomTree(random, 4, 400);
    const std::string bytes = Serialize(tree).value();
    const test::Tree again = Deserialize<test::Tree>(bytes).value();
    ASSERT_TRUE(again == tree) << "seed " << seed;
    ASSERT_TRUE(Serialize(again).value() == bytes) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tine
