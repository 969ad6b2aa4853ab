#include "tine/core/tensor/tensor.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/core/tensor/internal/access.h"

namespace tine {
namespace {

using ::absl::StatusCode;
using Ints = std::vector<int64_t>;

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <typename T>
Tensor Vector(std::vector<T> values) {
  return Tensor::FromValues<T>({std::ssize(values)}, values).value();
}

Tensor Counting(Dims shape, TensorOptions options = {}) {
  options.dtype = DType::kInt64;
  Tensor tensor = Tensor::Empty(shape, options).value();
  const absl::Span<int64_t> values = tensor.values<int64_t>().value();
  std::iota(values.begin(), values.end(), 0);
  return tensor;
}

Ints Values(const absl::StatusOr<Tensor>& tensor) {
  return tensor.value().ToVector<int64_t>().value();
}

template <typename To>
std::vector<To> CastTo(const Tensor& tensor) {
  return tensor.Cast(DTypeOf<To>()).value().template ToVector<To>().value();
}

template <typename T>
StatusCode Code(const absl::StatusOr<T>& result) {
  return result.status().code();
}

MATCHER_P2(Fails, code, remedy, "") {
  return arg.code() == code && arg.message().find(remedy) != std::string::npos;
}

TEST(Tensor, DefaultAndMovedFromAreEmpty) {
  Tensor source = Counting({2});
  const Tensor moved = std::move(source);
  EXPECT_EQ(Values(moved), Ints({0, 1}));
  // NOLINTNEXTLINE(bugprone-use-after-move): the header promises this.
  EXPECT_EQ(source.ToString(), "float32[0]");
  EXPECT_EQ(Tensor().size(), 0);
  EXPECT_EQ(Tensor().Clone().value().ToString(), "float32[0]");
}

TEST(Tensor, ZerosAreZeroInEveryKindOfMemory) {
  for (const TensorOptions options :
       {TensorOptions{}, {.shared = true}, {.recycled = true}}) {
    for (const int64_t size : {3, 1 << 18}) {
      Counting({size}, options);  // Leaves used memory to be reused.
      TensorOptions typed = options;
      typed.dtype = DType::kInt64;
      const Tensor zeros = Tensor::Zeros({size}, typed).value();
      EXPECT_TRUE(Values(zeros) == Ints(size, 0));
      EXPECT_EQ(zeros.is_shared(), options.shared);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(zeros.raw_data()) % 64, 0);
    }
  }
  EXPECT_EQ(Code(Tensor::Zeros({1}, {.shared = true, .recycled = true})),
            StatusCode::kInvalidArgument);
}

TEST(Tensor, RankZeroHasOneElement) {
  const Tensor scalar = Tensor::FromValues<int64_t>({}, {7}).value();
  EXPECT_EQ(scalar.ToString(), "int64[]");
  EXPECT_EQ(Values(scalar.BroadcastTo({2})), Ints({7, 7}));
  EXPECT_EQ(Code(scalar.Select(0, 0)), StatusCode::kOutOfRange);
}

TEST(Tensor, ValuesSaysWhatIsInTheWay) {
  const Tensor tensor = Counting({2, 3});
  EXPECT_THAT(tensor.values<float>().status(),
              Fails(StatusCode::kInvalidArgument, "Cast()"));
  EXPECT_THAT(tensor.Transpose(0, 1)->values<int64_t>().status(),
              Fails(StatusCode::kFailedPrecondition, "Contiguous()"));
  EXPECT_EQ(Code(Tensor::FromValues<float>({3}, {1, 2})),
            StatusCode::kInvalidArgument);
}

TEST(Tensor, RefusesShapesPastTheLimits) {
  EXPECT_TRUE(Tensor::Empty(Ints(kMaxTensorRank, 1)).ok());
  for (const Ints& shape : {Ints(kMaxTensorRank + 1, 1),
                            {kMaxTensorBytes / 4 + 1},
                            {kMax},
                            {int64_t{1} << 32, int64_t{1} << 32},
                            {0, kMax, kMax}}) {
    EXPECT_EQ(Code(Tensor::Empty(shape)), StatusCode::kResourceExhausted);
    EXPECT_EQ(Code(Counting({}).BroadcastTo(shape)),
              StatusCode::kResourceExhausted);
  }
  EXPECT_EQ(Code(Tensor::Empty({2, -1})), StatusCode::kInvalidArgument);
  EXPECT_EQ(Code(Tensor::Empty({1}, {.dtype = static_cast<DType>(99)})),
            StatusCode::kInvalidArgument);
}

TEST(Tensor, LayoutMustLieInsideItsStorage) {
  using internal::TensorAccess;
  const Tensor base = Counting({4});
  const auto make = [&](int64_t offset, int64_t size, int64_t stride) {
    return TensorAccess::Make(TensorAccess::storage(base), offset,
                              DType::kInt64, {size}, {stride});
  };
  EXPECT_EQ(Values(make(24, 4, -1)), Ints({3, 2, 1, 0}));
  EXPECT_FALSE(make(16, 4, -1).ok());
  EXPECT_FALSE(make(8, 4, 1).ok());
  EXPECT_FALSE(make(4, 1, 1).ok());
  for (const int64_t extreme : {kMax, -kMax - 1}) {
    EXPECT_FALSE(make(extreme, 1, 1).ok());
    EXPECT_FALSE(make(0, 2, extreme).ok());
    EXPECT_FALSE(make(0, 1, extreme).ok());
  }
}

TEST(Views, ShareElementsAndOutliveTheirBase) {
  Tensor base = Counting({2, 3}, {.shared = true});
  const Tensor column = base.Select(-1, -2).value();
  base.values<int64_t>().value()[4] = 40;
  base = Tensor();
  EXPECT_EQ(Values(column), Ints({1, 40}));
  EXPECT_TRUE(column.is_shared());
}

TEST(Views, RefuseWhatIsOutOfRange) {
  const Tensor tensor = Counting({2, 3});
  for (const auto& view :
       {tensor.Slice(2, 0, 1), tensor.Slice(1, -1, 1), tensor.Slice(1, 2, 1),
        tensor.Slice(1, 0, 4), tensor.Slice(1, 0, 3, 0), tensor.Select(0, 2),
        tensor.Select(0, -3), tensor.Transpose(0, -3),
        tensor.Permute({0, 2})}) {
    EXPECT_EQ(Code(view), StatusCode::kOutOfRange);
  }
  for (const auto& view :
       {tensor.Permute({0}), tensor.Permute({1, -1}), tensor.Reshape({4, -1}),
        tensor.Reshape({-1, -1}), tensor.Reshape({7}), tensor.Reshape({0, -1}),
        tensor.BroadcastTo({3}), tensor.BroadcastTo({4, 3})}) {
    EXPECT_EQ(Code(view), StatusCode::kInvalidArgument);
  }
  EXPECT_EQ(Code(tensor.Transpose(0, 1)->Reshape({6})),
            StatusCode::kFailedPrecondition);
  EXPECT_EQ(Values(tensor.Slice(1, 1, 3, kMax)), Ints({1, 4}));
}

TEST(Views, ReshapeInfersASizeOnlyIfThereIsOneAnswer) {
  EXPECT_EQ(Counting({2, 3}).Reshape({-1, 2})->ToString(), "int64[3, 2]");
  EXPECT_EQ(Counting({0, 3}).Reshape({5, -1})->ToString(), "int64[5, 0]");
  EXPECT_EQ(Code(Counting({0, 3}).Reshape({0, -1})),
            StatusCode::kInvalidArgument);
}

TEST(Copies, CloneIsPrivateAndContiguousCopiesOnlyIfItMust) {
  const Tensor base = Counting({2, 2}, {.shared = true});
  const Tensor clone = base.Clone().value();
  EXPECT_FALSE(clone.is_shared());
  EXPECT_NE(clone.raw_data(), base.raw_data());
  EXPECT_EQ(base.Contiguous()->raw_data(), base.raw_data());
  EXPECT_EQ(Values(base.Transpose(0, 1)->Contiguous()), Ints({0, 2, 1, 3}));
}

TEST(Copies, CopyFromAnOverlappingViewReadsBeforeItWrites) {
  const Tensor square = Counting({2, 2});
  ASSERT_TRUE(square.CopyFrom(*square.Transpose(0, 1)).ok());
  EXPECT_EQ(Values(square), Ints({0, 2, 1, 3}));
  const Tensor row = Counting({5});
  ASSERT_TRUE(row.Slice(0, 1, 5)->CopyFrom(*row.Slice(0, 0, 4)).ok());
  EXPECT_EQ(Values(row), Ints({0, 0, 1, 2, 3}));
}

TEST(Copies, CopyFromRefusesAMismatchOrABroadcastTarget) {
  EXPECT_EQ(Counting({2}).CopyFrom(Counting({3})).code(),
            StatusCode::kInvalidArgument);
  EXPECT_EQ(Counting({2}).CopyFrom(Vector<float>({1, 2})).code(),
            StatusCode::kInvalidArgument);
  EXPECT_THAT(Counting({1}).BroadcastTo({3})->CopyFrom(Counting({3})),
              Fails(StatusCode::kFailedPrecondition, "Clone()"));
}

TEST(Cast, FloatsTruncateAndSaturate) {
  const Tensor floats =
      Vector<float>({-1.9F, 2.9F, 300, -kInfinity, 0x1p63F, NAN});
  EXPECT_EQ(CastTo<int8_t>(floats),
            std::vector<int8_t>({-1, 2, 127, -128, 127, 0}));
  EXPECT_EQ(CastTo<uint8_t>(floats),
            std::vector<uint8_t>({0, 2, 255, 0, 255, 0}));
  EXPECT_EQ(CastTo<int64_t>(floats), Ints({-1, 2, 300, -kMax - 1, kMax, 0}));
}

TEST(Cast, AnythingButZeroIsTrue) {
  EXPECT_EQ(CastTo<bool>(Vector<float>({0, -0.0F, 0.1F, NAN})),
            std::vector<bool>({false, false, true, true}));
  uint8_t bytes[] = {0, 1, 200};
  EXPECT_EQ(CastTo<int64_t>(*Tensor::Wrap(bytes, {3}, {.dtype = DType::kBool})),
            Ints({0, 1, 1}));
}

TEST(Cast, EveryPairOfTypesKeepsSmallNumbersAndOrder) {
  const Tensor source = *Counting({2, 2}).Transpose(0, 1);
  constexpr int kNumericTypes = static_cast<int>(DType::kBool);
  for (int first = 0; first < kNumericTypes; ++first) {
    for (int second = 0; second < kNumericTypes; ++second) {
      const Tensor cast = *source.Cast(static_cast<DType>(first))
                               ->Cast(static_cast<DType>(second));
      EXPECT_EQ(cast.dtype(), static_cast<DType>(second));
      EXPECT_EQ(CastTo<int64_t>(cast), Ints({0, 2, 1, 3}));
    }
  }
  EXPECT_EQ(source.Cast(DType::kInt64)->raw_data(), source.raw_data());
}

TEST(Cast, RoundsOnceOnTheWayToSixteenBits) {
  // Each is just past a tie, by less than a float can hold.
  const std::vector<Float16> halves = CastTo<Float16>(Vector<double>(
      {1 + 0x1p-11 + 0x1p-40, -1 - 0x3p-11 + 0x1p-40, 1e300, 1e-300, NAN}));
  EXPECT_EQ(halves[0].bits, 0x3c01);
  EXPECT_EQ(halves[1].bits, 0xbc01);
  EXPECT_EQ(halves[2].bits, 0x7c00);
  EXPECT_EQ(halves[3].bits, 0);
  EXPECT_TRUE(std::isnan(halves[4].ToFloat()));
  const int64_t past_tie = (int64_t{1} << 60) + (int64_t{1} << 52) + 1;
  EXPECT_EQ(CastTo<BFloat16>(Vector<int64_t>({past_tie}))[0].ToFloat(),
            0x1p60F + 0x1p53F);
}

TEST(Cast, WidensFloat8ButDoesNotMakeIt) {
  uint8_t bytes[] = {0x01, 0x38, 0xfb, 0x7c, 0x7e, 0x7f};
  const auto widen = [&](DType dtype) {
    return CastTo<float>(*Tensor::Wrap(bytes, {6}, {.dtype = dtype}));
  };
  using ::testing::ElementsAre;
  using ::testing::IsNan;
  EXPECT_THAT(widen(DType::kFloat8E4M3),
              ElementsAre(0x1p-9F, 1, -352, 384, 448, IsNan()));
  EXPECT_THAT(widen(DType::kFloat8E5M2),
              ElementsAre(0x1p-16F, 0.5F, -57344, kInfinity, IsNan(), IsNan()));
  EXPECT_THAT(widen(DType::kFloat8E4M3Fnuz),
              ElementsAre(0x1p-10F, 0.5F, -176, 192, 224, 240));
  EXPECT_THAT(widen(DType::kFloat8E5M2Fnuz),
              ElementsAre(0x1p-17F, 0.25F, -28672, 32768, 49152, 57344));
  EXPECT_THAT(widen(DType::kFloat8E8M0),
              ElementsAre(0x1p-126F, 0x1p-71F, 0x1p124F, 0.125F, 0.5F, 1));
  bytes[0] = 0x80;
  bytes[1] = 0xff;
  EXPECT_THAT(widen(DType::kFloat8E4M3Fnuz)[0], IsNan());
  EXPECT_THAT(widen(DType::kFloat8E5M2Fnuz)[0], IsNan());
  EXPECT_THAT(widen(DType::kFloat8E8M0)[1], IsNan());
  for (const DType dtype : {DType::kFloat8E4M3, DType::kFloat8E8M0}) {
    EXPECT_EQ(Code(Counting({1}).Cast(dtype)), StatusCode::kUnimplemented);
  }
}

// Tries every finite value, and the floats around the tie above each.
template <typename Half>
void ExpectRoundsToNearestEven(uint16_t infinity, double first_overflow) {
  for (uint16_t low = 0; low < infinity; ++low) {
    const auto high = static_cast<uint16_t>(low + 1);
    const float value = Half{low}.ToFloat();
    const double next =
        high == infinity ? first_overflow : Half{high}.ToFloat();
    const auto tie = static_cast<float>((value + next) / 2);
    ASSERT_EQ(Half::FromFloat(value).bits, low);
    ASSERT_EQ(Half::FromFloat(-value).bits, low | 0x8000);
    ASSERT_EQ(Half::FromFloat(std::nextafter(tie, 0.0F)).bits, low);
    ASSERT_EQ(Half::FromFloat(tie).bits, low % 2 == 0 ? low : high);
    ASSERT_EQ(Half::FromFloat(std::nextafter(tie, kInfinity)).bits, high);
  }
  EXPECT_EQ(Half::FromFloat(-kInfinity).ToFloat(), -kInfinity);
  EXPECT_TRUE(std::isnan(Half::FromFloat(NAN).ToFloat()));
}

TEST(Float16, RoundsToNearestEven) {
  EXPECT_EQ(Float16{0x0001}.ToFloat(), 0x1p-24F);
  EXPECT_EQ(Float16{0xbc00}.ToFloat(), -1);
  EXPECT_EQ(Float16{0x7bff}.ToFloat(), 65504);
  ExpectRoundsToNearestEven<Float16>(0x7c00, 0x1p16);
}

TEST(BFloat16, RoundsToNearestEven) {
  EXPECT_EQ(BFloat16{0xbf80}.ToFloat(), -1);
  ExpectRoundsToNearestEven<BFloat16>(0x7f80, 0x1p128);
}

TEST(Wrap, HoldsTheOwnerUntilTheLastViewIsGone) {
  auto memory = std::make_shared<Ints>(Ints{0, 1, 2, 3});
  const std::weak_ptr<Ints> watcher = memory;
  int64_t* last = &memory->back();
  Tensor view = *Tensor::Wrap(last, {4},
                              {.dtype = DType::kInt64,
                               .strides = {-1},
                               .owner = std::move(memory)})
                     ->Slice(0, 0, 4, 2);
  *last = 30;
  EXPECT_EQ(Values(view), Ints({30, 1}));
  EXPECT_FALSE(view.is_shared());
  EXPECT_FALSE(watcher.expired());
  view = Tensor();
  EXPECT_TRUE(watcher.expired());
}

TEST(Wrap, KeepsSharedMemorySharedAndObeysReadOnly) {
  for (const bool shared : {false, true}) {
    for (const bool writable : {false, true}) {
      const Tensor base = Counting({4}, {.shared = shared});
      const Tensor wrapped =
          Tensor::Wrap(base.Select(0, 1)->raw_data(), {2},
                       {.dtype = DType::kInt64, .writable = writable})
              .value();
      EXPECT_EQ(Values(wrapped), Ints({1, 2}));
      EXPECT_EQ(wrapped.is_shared(), shared);
      EXPECT_EQ(wrapped.values<int64_t>().ok(), writable);
      EXPECT_EQ(wrapped.CopyFrom(Counting({2})).ok(), writable);
      EXPECT_EQ(internal::TensorAccess::storage(wrapped)->Export().ok(),
                shared);
    }
  }
}

TEST(Wrap, RefusesWhatCannotBeRead) {
  alignas(float) char bytes[16] = {};
  EXPECT_TRUE(Tensor::Wrap(nullptr, {0, 2}).ok());
  EXPECT_EQ(Code(Tensor::Wrap(nullptr, {1})), StatusCode::kInvalidArgument);
  EXPECT_EQ(Code(Tensor::Wrap(bytes + 1, {1})), StatusCode::kInvalidArgument);
  EXPECT_EQ(Code(Tensor::Wrap(bytes, {2}, {.strides = {1, 1}})),
            StatusCode::kInvalidArgument);
  EXPECT_EQ(Code(Tensor::Wrap(bytes, {2}, {.strides = {kMax}})),
            StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace tine
