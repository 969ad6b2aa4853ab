#include "tine/kernels/sru.h"

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "tine/examples/digits/digits.h"
#include "tine/serialization/formats/safetensors.h"
#include "tine/tests/kernels/sru_cases.h"
#include "tine/tests/support/in_child.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using test::InChild;

template <typename T>
void ExpectRefused(const absl::StatusOr<T>& result,
                   const std::vector<std::string>& words) {
  EXPECT_EQ(result.status().code(), absl::StatusCode::kInvalidArgument);
  for (const std::string& word : words) {
    EXPECT_NE(result.status().message().find(word), std::string::npos)
        << result.status() << " lacks " << word;
  }
}

Tensor Zeros(Dims shape, DType dtype = DType::kFloat32) {
  return Tensor::Zeros(shape, {.dtype = dtype}).value();
}

Tensor Random(Dims shape) {
  Tensor tensor = Zeros(shape);
  std::minstd_rand random(tensor.size());
  const absl::Span<float> values = tensor.values<float>().value();
  for (float& value : values) {
    value = static_cast<float>(random() % 201) / 2000 - 0.05F;
  }
  return tensor;
}

SruModel RandomModel(int64_t size) {
  const SruLayer layer = {.weight = Random({size, 3 * size}),
                          .weight_c = Random({2 * size}),
                          .bias = Random({2 * size}),
                          .scale_x = Random({1}),
                          .layer_norm_weight = Random({size}),
                          .layer_norm_bias = Random({size})};
  return {.layers = {layer, layer}};
}

TEST(Sru, MatchesThePackageWithEveryOptionAndVectorWidth) {
  ASSERT_EQ(Fixtures().metadata.size(), 45U);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const auto& [name, _] : Fixtures().metadata) {
      SCOPED_TRACE(name + " on " + hwy::TargetName(target));
      const Case c(name);
      const SruResult result = c.Run().value();
      ExpectNear(result.output, c.data.at("output"));
      ExpectNear(result.final_state, c.data.at("final_state"));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Sru, MatchesThePackageOnSeparateSequences) {
  for (const auto& [name, _] : Fixtures().metadata) {
    SCOPED_TRACE(name);
    const Case c(name);
    if (c.forward.initial_state) continue;
    const auto split = [&](const Tensor& padded) {
      std::vector<Tensor> sequences;
      for (int64_t i = 0; i < padded.shape()[1]; ++i) {
        const int64_t length = c.forward.lengths.empty() ? padded.shape()[0]
                                                         : c.forward.lengths[i];
        sequences.push_back(padded.Select(1, i)->Slice(0, 0, length).value());
      }
      return sequences;
    };
    const std::vector<Tensor> expected = split(c.data.at("output"));
    const std::vector<Tensor> outputs =
        SruForwardEach(c.Model().value(), split(c.data.at("input"))).value();
    ASSERT_EQ(outputs.size(), expected.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      ExpectNear(outputs[i], expected[i]);
    }
  }
}

TEST(Sru, ClassifiesTheEmbeddedDigitsAsThePackageDoes) {
  StateDict weights = ParseSafetensors(digits::ModelBytes()).value().tensors;
  const auto take = [&](const char* name) {
    return weights.extract(name).mapped().ToVector<float>().value();
  };
  const std::vector<float> head = take("head.weight");
  const std::vector<float> bias = take("head.bias");
  const SruModel model = SruModel::FromStateDict(weights).value();
  const TensorFile samples = ParseSafetensors(digits::SampleBytes()).value();
  int correct = 0;
  for (const auto& [name, image] : samples.tensors) {
    const Tensor output = SruForwardEach(model, {image}).value()[0];
    const auto last = output.Select(0, -1)->ToVector<float>().value();
    std::vector<float> scores = bias;
    for (size_t i = 0; i < head.size(); ++i) {
      scores[i / last.size()] += head[i] * last[i % last.size()];
    }
    const auto guess = std::ranges::max_element(scores) - scores.begin();
    const std::string line = name + " " + std::to_string(guess) + "\n";
    if (digits::LabelText().find(line) != std::string::npos) ++correct;
  }
  EXPECT_EQ(std::to_string(correct) + "/" +
                std::to_string(samples.tensors.size()) + "\n",
            digits::AccuracyText());
}

TEST(Sru, NaNSpoilsOnlyItsOwnSequenceAndNothingFromPadding) {
  Case c("bidirectional");
  c.forward.lengths = {4, 2, 4};
  const Tensor clean = c.Run().value().output;
  const Tensor input = c.data["input"] = c.data["input"].Clone().value();
  for (const int sequence : {1, 2}) {
    *static_cast<float*>(input.Select(0, 3)->Select(0, sequence)->raw_data()) =
        NAN;
  }
  const Tensor output = c.Run().value().output;
  ExpectNear(output.Slice(1, 0, 2).value(), clean.Slice(1, 0, 2).value(), 0);
  EXPECT_TRUE(std::isnan(output.ToVector<float>().value().back()));
}

TEST(Sru, LeavesTheInitialStateAlone) {
  Case c("initial_state");
  c.forward.initial_state = c.data["initial_state"].Clone().value();
  ASSERT_TRUE(c.Run().ok());
  ExpectNear(*c.forward.initial_state, c.data["initial_state"], 0);
}

TEST(Sru, TakesEmptyBatchesAndSequences) {
  const SruModel model = Case("resized").Model().value();
  const Tensor state = Random({2, 3, 6});
  const SruResult result =
      SruForward(model, Zeros({0, 3, 5}), {.initial_state = state}).value();
  ExpectNear(result.output, Zeros({0, 3, 6}));
  ExpectNear(result.final_state, state, 0);
  ExpectNear(SruForward(model, Zeros({4, 0, 5})).value().output,
             Zeros({4, 0, 6}));
  EXPECT_TRUE(SruForwardEach(model, {}).value().empty());
  ExpectNear(SruForwardEach(model, {Zeros({0, 5})}).value()[0], Zeros({0, 6}));
}

TEST(Sru, ConvertsOtherFloatsAndStrides) {
  for (const auto& [dtype, tolerance] :
       {std::pair(DType::kFloat64, 1e-4), std::pair(DType::kFloat16, 1e-2),
        std::pair(DType::kBFloat16, 1e-1)}) {
    Case c("projection");
    for (auto& [_, tensor] : c.weights) {
      tensor = tensor.Transpose(0, -1)
                   ->Clone()
                   ->Cast(dtype)
                   ->Transpose(0, -1)
                   .value();
    }
    c.data["input"] = c.data["input"].Cast(dtype).value();
    ExpectNear(c.Run().value().output, c.data["output"], tolerance);
  }
}

TEST(SruModel, UsesFloat32WeightsWhereTheyLie) {
  const Case c("plain");
  const Tensor& weight = c.weights.at("rnn_lst.1.weight");
  EXPECT_FALSE(weight.is_writable());
  EXPECT_EQ(c.Model().value().layers[1].weight.raw_data(), weight.raw_data());
}

TEST(SruModel, RefusesEachMissingOrMisshapenTensorByName) {
  const Case whole("norm_before");
  for (const auto& [name, tensor] : whole.weights) {
    SCOPED_TRACE(name);
    Case c = whole;
    c.weights.erase(name);
    ExpectRefused(c.Model(), {name + " is missing"});
    for (const Tensor& wrong : {Zeros({}), Zeros({0}), Zeros({2, 3, 2}),
                                Zeros(tensor.shape(), DType::kInt32)}) {
      c.weights[name] = wrong;
      ExpectRefused(c.Model(), {name + " is " + wrong.ToString()});
    }
  }
  Case c("projection");
  c.weights.erase("rnn_lst.1.weight_proj");
  ExpectRefused(c.Model(), {"rnn_lst.1.weight", "weight_proj missing"});
  c = Case("input_to_hidden");
  c.weights["input_to_hidden.weight"] = Zeros({5, 6});
  ExpectRefused(c.Model(), {"input_to_hidden.weight is float32[5, 6]"});
  ExpectRefused(SruModel::FromStateDict({}), {"rnn_lst.0.weight is missing"});
}

TEST(SruModel, RefusesUnknownTensorsByName) {
  for (const char* name : {"head.weight", "rnn_lst.0.custom_m.weight",
                           "rnn_lst.3.weight", "rnn_lst.01.bias"}) {
    Case c("plain");
    c.weights[name] = Zeros({1});
    ExpectRefused(c.Model(), {"Unknown", name});
  }
  const auto model = SruModel::FromStateDict({{"a\x1b[2J", Zeros({1})}});
  ExpectRefused(model, {"Unknown"});
  EXPECT_EQ(model.status().message().find('\x1b'), std::string::npos);
}

TEST(SruModel, NamesTheOptionThatTheShapesContradict) {
  const auto flipped = [](const char* name, bool SruOptions::* option) {
    Case c(name);
    c.options.*option = !(c.options.*option);
    return c.Model();
  };
  ExpectRefused(flipped("no_skip", &SruOptions::has_skip_term),
                {"has_skip_term=false"});
  ExpectRefused(flipped("resized", &SruOptions::has_skip_term),
                {"has_skip_term=true"});
  ExpectRefused(flipped("norm_after", &SruOptions::normalize_after),
                {"normalize_after=true"});
  ExpectRefused(flipped("norm_before", &SruOptions::normalize_after),
                {"normalize_after=false"});
  SruModel odd = RandomModel(3);
  odd.options.bidirectional = true;
  ExpectRefused(SruForward(odd, Zeros({1, 1, 3})), {"bidirectional=false"});
}

TEST(Sru, RefusesArgumentsThatDoNotFit) {
  SruModel model = Case("plain").Model().value();
  const Tensor input = Zeros({4, 2, 6});
  ExpectRefused(SruForward(model, Zeros({4, 6})), {"[length, batch, 6]"});
  ExpectRefused(SruForward(model, Zeros({4, 2, 5})), {"float32[4, 2, 5]"});
  ExpectRefused(SruForward(model, Zeros({4, 2, 6}, DType::kUInt8)),
                {"uint8", "floating-point"});
  ExpectRefused(SruForward(model, input, {.lengths = {4}}), {"batch of 2"});
  ExpectRefused(SruForward(model, input, {.lengths = {4, 5}}), {"lengths[1]"});
  ExpectRefused(SruForward(model, input, {.lengths = {-1, 4}}), {"lengths[0]"});
  ExpectRefused(SruForward(model, input, {.initial_state = Zeros({2, 6})}),
                {"initial state", "[2, 2, 6]"});
  ExpectRefused(SruForwardEach(model, {Zeros({3, 6}), Zeros({3})}),
                {"Sequence 1", "[length, 6]"});
  ExpectRefused(SruForward(SruModel(), input), {"missing"});
  model.layers[1].weight = Zeros({18, 6}).Transpose(0, 1).value();
  ExpectRefused(SruForward(model, input), {"rnn_lst.1.weight", "contiguous"});
}

TEST(Sru, GivesTheSameResultsAcrossThreadsAndForksWhileBusy) {
  if (test::kThreadSanitizer) {
    GTEST_SKIP() << "ThreadSanitizer allows no threads after such a fork";
  }
  const SruModel model = RandomModel(96);
  const Tensor input = Random({50, 24, 96});
  InChild("3", [&] {
    const Tensor expected = SruForward(model, input).value().final_state;
    const auto check = [&] {
      ExpectNear(SruForward(model, input).value().final_state, expected, 1e-6);
    };
    std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) check();
    });
    for (int i = 0; i < 12; ++i) InChild(i % 2 == 0 ? "1" : "4", check);
    check();
  });
}

int64_t AnonymousKiB() {
  std::ifstream rollup("/proc/self/smaps_rollup");
  std::string word;
  while (rollup >> word && word != "Anonymous:") {
  }
  int64_t size = -1;
  rollup >> size;
  return size;
}

TEST(Sru, ReturnsItsScratchToTheSystem) {
  if (test::kSanitized) {
    GTEST_SKIP() << "A sanitizer keeps memory of its own";
  }
  if (AnonymousKiB() < 0) GTEST_SKIP() << "This kernel has no smaps_rollup";
  const SruModel model = RandomModel(1024);
  const Tensor input = Random({24, 4, 1024});
  InChild("2", [&] {
    const int64_t before = AnonymousKiB();
    ASSERT_TRUE(SruForward(model, input).ok());
    EXPECT_GT(AnonymousKiB() - before, 2048);
    ReleaseSruScratch();
    EXPECT_LT(AnonymousKiB() - before, 768);
  });
}

}  // namespace
}  // namespace tine
