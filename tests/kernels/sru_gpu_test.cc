// Runs on the fake driver, which has the kernels' host build, or on a real GPU.

#include "tine/kernels/internal/sru_gpu.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <string>
#include <vector>

#include "tine/core/cuda/devices.h"
#include "tine/core/cuda/stream.h"
#include "tine/tests/kernels/sru_cases.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using absl::StatusCode;
using test::Fails;

constexpr Device kGpu = Device::Cuda(0);

class SruGpuTest : public testing::Test {
 protected:
  void SetUp() override {
    // Not DeviceCount, whose child compute-sanitizer would have to follow.
    const absl::Status status = cuda::Synchronize(0);
    if (absl::IsUnavailable(status) && !std::getenv("TINE_EXPECT_GPU")) {
      GTEST_SKIP() << status;
    }
    ASSERT_OK(status);
  }
};

Tensor Floats(const Tensor& tensor) {
  return tensor.To(Device::Cpu()).value().Cast(DType::kFloat32).value();
}

Tensor Wave(Dims shape, float height) {
  Tensor tensor = Tensor::Empty(shape).value();
  int i = 0;
  const absl::Span<float> values = tensor.values<float>().value();
  for (float& value : values) {
    value = height * (static_cast<float>(i++ * 7919 % 1009) / 504 - 1);
  }
  return tensor;
}

// Wider than a warp or a block, and no multiple of either.
SruModel WideModel() {
  constexpr int64_t kSize = 150;
  const SruLayer layer = {.weight = Wave({kSize, 3 * kSize}, 0.1F),
                          .weight_c = Wave({2 * kSize}, 0.5F),
                          .bias = Wave({2 * kSize}, 0.3F),
                          .scale_x = Wave({1}, -1.2F),
                          .layer_norm_weight = Wave({kSize}, 1),
                          .layer_norm_bias = Wave({kSize}, 0.1F)};
  return {.options = {.bidirectional = true}, .layers = {layer, layer}};
}

// Above 1 the tolerance is relative. The fixtures reach 295, where float32
// steps by 3e-5, and a GPU sums in another order.
void ExpectClose(const Tensor& actual, const Tensor& expected) {
  const double tolerance = actual.dtype() == DType::kFloat32 ? 1e-4 : 1e-2;
  ASSERT_EQ(actual.shape(), expected.shape());
  const std::vector<float> got = Floats(actual).ToVector<float>().value();
  const std::vector<float> wanted = expected.ToVector<float>().value();
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_NEAR(got[i], wanted[i],
                tolerance * std::max(1.0F, std::abs(wanted[i])))
        << "at " << i;
  }
}

void ExpectEveryCase(DType dtype) {
  ASSERT_EQ(Fixtures().metadata.size(), 45U);
  for (const auto& [name, _] : Fixtures().metadata) {
    SCOPED_TRACE(name);
    const Case c(name);
    const SruModel model = c.Model()->To(kGpu, dtype).value();
    const SruResult result =
        SruForward(model, c.data.at("input").To(kGpu).value(), c.forward)
            .value();
    EXPECT_EQ(result.output.device(), kGpu);
    EXPECT_EQ(result.output.dtype(), dtype);
    ExpectClose(result.output, c.data.at("output"));
    ExpectClose(result.final_state, c.data.at("final_state"));
  }
}

TEST_F(SruGpuTest, MatchesThePackageWithEveryOption) {
  ExpectEveryCase(DType::kFloat32);
}

TEST_F(SruGpuTest, MatchesThePackageWithEveryOptionInFloat16) {
  ExpectEveryCase(DType::kFloat16);
}

TEST_F(SruGpuTest, MatchesTheCpuOnLongSequencesWhereverTheyAre) {
  const SruModel model = WideModel();
  const SruModel on_gpu = model.To(kGpu).value();
  std::vector<Tensor> sequences;
  for (const int64_t length : {37, 0, 8, 16, 1, 17}) {
    sequences.push_back(Wave({length, model.input_size()}, 1));
  }
  const std::vector<Tensor> wanted = SruForwardEach(model, sequences).value();
  const cuda::StreamScope scope(cuda::Stream::Create(0).value());
  for (const size_t moved : {2, 0}) {
    sequences[moved] = sequences[moved].To(kGpu).value();
    const std::vector<Tensor> got = SruForwardEach(on_gpu, sequences).value();
    ASSERT_EQ(got.size(), wanted.size());
    for (size_t i = 0; i < got.size(); ++i) {
      ExpectClose(got[i], wanted[i]);
      if (got[i].size() == 0) continue;
      EXPECT_EQ(got[i].device(), sequences[i].device());
    }
  }
}

TEST_F(SruGpuTest, LoadingFourStepsAheadMatchesEight) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    const SruModel model = WideModel().To(kGpu, dtype).value();
    const auto wave = [&](Dims shape) {
      return Wave(shape, 1).Cast(dtype)->To(kGpu).value();
    };
    const auto run = [&](int steps_ahead) {
      const internal::SruGpuBatch batch{
          .input = wave({19, 2, 150}),
          .lengths = Tensor::FromValues<int64_t>({2}, {19, 6}, {.device = kGpu})
                         .value(),
          .state = wave({2, 150})};
      Tensor output = wave({19, 2, 150});
      EXPECT_OK(internal::RecurOnGpu(model.options, model.layers[0], batch,
                                     wave({19, 2, 450}), output, steps_ahead));
      return output;
    };
    ExpectClose(run(4), Floats(run(8)));
  }
}

TEST_F(SruGpuTest, TakesEmptyBatches) {
  const SruModel model = WideModel().To(kGpu).value();
  EXPECT_EQ(SruForward(model, Wave({0, 2, 150}, 1))->final_state.size(), 600);
  EXPECT_EQ(SruForward(model, Wave({2, 0, 150}, 1))->output.size(), 0);
  EXPECT_TRUE(SruForwardEach(model, {})->empty());
}

TEST_F(SruGpuTest, RefusesTensorsInTheWrongPlace) {
  const SruModel model = WideModel();
  const Tensor input = Wave({2, 1, 150}, 1).To(kGpu).value();
  EXPECT_TRUE(Fails(SruForward(model, input), StatusCode::kInvalidArgument,
                    "move the model"));
  SruModel mixed = model.To(kGpu).value();
  mixed.layers[1].weight = model.layers[1].weight;
  EXPECT_TRUE(Fails(SruForward(mixed, input), StatusCode::kInvalidArgument,
                    "rnn_lst.1.weight"));
  EXPECT_TRUE(Fails(model.To(Device::Cpu(), DType::kFloat16),
                    StatusCode::kInvalidArgument));
  EXPECT_TRUE(
      Fails(model.To(kGpu, DType::kBFloat16), StatusCode::kInvalidArgument));
}

}  // namespace
}  // namespace tine
