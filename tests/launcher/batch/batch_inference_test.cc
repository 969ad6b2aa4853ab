// The main job, as a user runs it.

#include <pwd.h>

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "tine/examples/digits/digits.h"
#include "tine/tests/support/support.h"
#include "tine/tine.h"

namespace tine::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

struct Ended {
  int code;
  std::string text;
};

// As under `bazel run`, the user stands in one folder and the job in another.
Ended RunIn(const fs::path& folder, std::vector<std::string> flags) {
  flags.insert(flags.begin(), "examples/batch_inference");
  auto job = LaunchCommand(
      {.process = {.environment = {{"BUILD_WORKING_DIRECTORY", folder},
                                   {"HOME", folder / "home"},
                                   {"TMPDIR", folder}},
                   .standard_output = Stdio::Capture(),
                   .standard_error = Stdio::SameAsOutput()}},
      flags);
  job.value().Join(kPatience).IgnoreError();
  return {job->exit_info().value().exit_code, job->captured_output().text};
}

MATCHER_P2(Exits, code, text, "") {
  *result_listener << "exit status " << arg.code << " after:\n" << arg.text;
  return arg.code == code && arg.text.find(text) != std::string::npos;
}

void ExpectNear(const fs::path& path, const Tensor& expected) {
  const absl::StatusOr<Tensor> actual = ReadNpy(path);
  ASSERT_OK(actual);
  EXPECT_EQ(actual->ToString(), expected.ToString());
  EXPECT_THAT(*actual->ToVector<float>(),
              testing::Pointwise(testing::FloatNear(1e-4),
                                 *expected.ToVector<float>()));
}

// A model with what the sru package computed from it, in a new folder.
struct Case {
  explicit Case(const std::string& name) {
    static const TensorFile& cases = *new TensorFile(
        ReadSafetensors("tests/kernels/testdata/sru_cases.safetensors")
            .value());
    const std::string prefix = name + "/model/";
    for (const auto& [key, tensor] : cases.tensors) {
      if (key.starts_with(prefix)) {
        model.tensors[key.substr(prefix.size())] = tensor;
      }
    }
    input = cases.tensors.at(name + "/input");
    output = cases.tensors.at(name + "/output");
    fs::create_directory(folder / "in");
    EXPECT_OK(WriteNpy(folder / "in/a.npy", *input.Select(1, 0)));
    EXPECT_OK(WriteNpy(folder / "in/b.npy",
                       *input.Select(1, 1)->Cast(DType::kFloat64)));
  }

  Ended Run(std::vector<std::string> flags = {}) const {
    EXPECT_OK(WriteSafetensors(folder / "model.safetensors", model));
    flags.insert(flags.begin(),
                 {"--model=model.safetensors", "--inputs=in", "--output=out"});
    return RunIn(folder, std::move(flags));
  }

  void ExpectOutputs() const {
    ExpectNear(folder / "out/a.npy", *output.Select(1, 0));
    ExpectNear(folder / "out/b.npy", *output.Select(1, 1));
  }

  fs::path folder = MakeFolder();
  TensorFile model;
  Tensor input;
  Tensor output;
};

TINE_TEST_SUITE(MainJobTest);

TEST_P(MainJobTest, ScoresTheDigitsAsTheSruPackageDoesAndLeavesNothing) {
  const fs::path folder = MakeFolder();
  const Ended job =
      RunIn(folder, {"--start_method=" + AbslUnparseFlag(GetParam())});
  const std::vector<std::string> score =
      absl::StrSplit(digits::AccuracyText(), '\n');
  EXPECT_THAT(job, Exits(0, "Accuracy: " + score[0]));
  EXPECT_THAT(job.text, HasSubstr("inputs/s"));
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_P(MainJobTest, MatchesTheSruPackageAndNamesBadInputs) {
  const Case plain("plain");
  const std::string method = "--start_method=" + AbslUnparseFlag(GetParam());
  ASSERT_OK(WriteNpy(plain.folder / "in/wide.npy", *Tensor::Zeros({4, 7})));
  WriteFile(plain.folder / "in/\x1b[2J.npy", "junk");
  const Ended job = plain.Run({method, "--workers=2"});
  EXPECT_THAT(job, Exits(2, "2 succeeded, 2 failed"));
  EXPECT_THAT(job.text, HasSubstr("wide.npy: The sequence is float32[4, 7]"));
  EXPECT_THAT(job.text, HasSubstr("use_tanh=false (assumed)"));
  EXPECT_EQ(job.text.find('\x1b'), std::string::npos);
  plain.ExpectOutputs();
}

TEST_P(MainJobTest, AStackOfSequencesGivesAStackOfResults) {
  const std::string method = "--start_method=" + AbslUnparseFlag(GetParam());
  Case plain("plain");
  // More sequences than one forward pass takes.
  const auto stack_of = [](const Tensor& steps) {
    const Dims shape = steps.shape();
    return *steps.Transpose(0, 1)
                ->BroadcastTo({50, shape[1], shape[0], shape[2]})
                ->Clone()
                ->Reshape({-1, shape[0], shape[2]});
  };
  const Tensor stack = stack_of(plain.input);
  const Tensor expected = stack_of(plain.output);
  ASSERT_OK(WriteNpy(plain.folder / "in/aa.npy", stack));
  ASSERT_OK(WriteNpy(plain.folder / "in/none.npy", *stack.Slice(0, 0, 0)));
  ASSERT_OK(WriteNpy(plain.folder / "in/wide.npy", *Tensor::Zeros({2, 4, 7})));
  EXPECT_THAT(plain.Run({method, "--workers=1"}),
              Exits(2, "wide.npy: The sequences are float32[2, 4, 7]"));
  plain.ExpectOutputs();
  ExpectNear(plain.folder / "out/aa.npy", expected);
  ExpectNear(plain.folder / "out/none.npy", *expected.Slice(0, 0, 0));

  plain.model.tensors["head.weight"] =
      *Tensor::FromValues<float>({1, 6}, {0, 1, 0, 0, 0, 0});
  EXPECT_THAT(plain.Run({method, "--output=scores"}), Exits(2, "4 succeeded"));
  ExpectNear(plain.folder / "scores/aa.npy",
             *expected.Select(1, -1)->Slice(1, 1, 2));
}

TEST(BatchInferenceTest, IntegersAndBooleansGiveWhatTheirFloatsDo) {
  const Case plain("plain");
  const Tensor bits =
      *plain.input.Select(1, 0)->Cast(DType::kInt8)->Cast(DType::kBool);
  const DType dtypes[] = {DType::kFloat32, DType::kBool, DType::kUInt8,
                          DType::kInt16, DType::kInt64};
  for (const DType dtype : dtypes) {
    ASSERT_OK(
        WriteNpy(plain.folder / absl::StrCat("in/", DTypeName(dtype), ".npy"),
                 *bits.Cast(dtype)));
  }
  ASSERT_THAT(plain.Run(), Exits(0, "7 succeeded"));
  for (const DType dtype : dtypes) {
    ExpectNear(plain.folder / absl::StrCat("out/", DTypeName(dtype), ".npy"),
               *ReadNpy(plain.folder / "out/float32.npy"));
  }
}

TEST(BatchInferenceTest, DropsThePrefixThatWrapperModulesAdded) {
  Case plain("plain");
  const auto bare = plain.model.tensors;
  const auto wrap = [&](const std::string& sru, const std::string& head) {
    plain.model.tensors = {{head + "head.weight", *Tensor::Zeros({2, 6})}};
    for (const auto& [name, tensor] : bare) {
      plain.model.tensors[sru + name] = tensor;
    }
  };
  wrap("", "");
  const Ended first = plain.Run();
  EXPECT_THAT(first, Exits(0, "2 succeeded"));
  EXPECT_THAT(first.text, testing::Not(HasSubstr("prefix")));
  const std::pair<std::string, std::string> prefixes[] = {
      {"module.", "module."},
      {"rnn.", ""},
      {"_orig_mod.net.sru.", "_orig_mod."}};
  for (const auto& [sru, head] : prefixes) {
    wrap(sru, head);
    const Ended job = plain.Run();
    EXPECT_THAT(job, Exits(0, "dropped the prefix \"" + sru + "\""));
    // The record takes it for the very same model.
    EXPECT_THAT(job.text, HasSubstr("2 already done"));
  }
  wrap("a.", "b.");
  EXPECT_THAT(plain.Run(), Exits(1, "b.head.weight"));
  wrap("a.", "");
  plain.model.tensors["a.head.weight"] = *Tensor::Zeros({2, 6});
  EXPECT_THAT(plain.Run(), Exits(1, "head.weight twice"));
  plain.model.tensors["b.rnn_lst.0.bias"] = *Tensor::Zeros({12});
  EXPECT_THAT(plain.Run(), Exits(1, "two SRUs"));
}

TEST(BatchInferenceTest, TextFromFilesStaysOnItsLine) {
  // NOLINTNEXTLINE(misc-misleading-bidirectional)
  const std::string odd = "\x1b[2J\u009b\u2028\u202e\nError: forged";
  const auto expect_escaped = [](const Ended& job) {
    EXPECT_THAT(job.text, HasSubstr("forged"));
    EXPECT_THAT(job.text, testing::MatchesRegex("[ -~\n]*"));
    EXPECT_THAT(job.text, testing::Not(testing::ContainsRegex("\n *Error: f")));
  };
  Case plain("plain");
  WriteFile(plain.folder / "in" / (odd + ".npy"), "junk");
  expect_escaped(plain.Run());
  fs::rename(plain.folder / "in" / (odd + ".npy"),
             plain.folder / "in" / ("a." + odd));
  expect_escaped(plain.Run());
  plain.model.tensors[odd] = *Tensor::Zeros({1});
  expect_escaped(plain.Run());
  plain.model.metadata["use_tanh"] = odd;
  expect_escaped(plain.Run());
}

TEST(BatchInferenceTest, UnderstandsPathsAndTimesAsPeopleTypeThem) {
  const Case plain("plain");
  EXPECT_THAT(plain.Run({"--output=~", "--timeout=300"}), Exits(0, "2 succ"));
  EXPECT_TRUE(fs::exists(plain.folder / "home/a.npy"));
  EXPECT_FALSE(fs::exists(plain.folder / "~"));
  // A user's name stands for that user's home, where there are no such inputs.
  if (const passwd* root = getpwuid(0)) {
    EXPECT_THAT(
        plain.Run({absl::StrCat("--inputs=~", root->pw_name, "/no inputs")}),
        Exits(1, absl::StrCat("inputs ", root->pw_dir, "/no inputs")));
  }
  EXPECT_THAT(plain.Run({"--timeout=1:30"}), Exits(1, "number of seconds"));
  EXPECT_THAT(plain.Run({"--inputs=in/*.npy"}), Exits(1, "glob pattern"));
  EXPECT_THAT(plain.Run({"--inputs", "in/a.npy", "in/b.npy"}),
              Exits(1, "name the folder instead"));
  WriteFile(plain.folder / "in/0.npy", "junk");
  EXPECT_THAT(plain.Run({"--max_failures=1"}), Exits(1, "`max_failures` is 1"));
}

TEST(BatchInferenceTest, OptionsComeFromFlagsOrMetadata) {
  const std::pair<std::string, std::string> flags[] = {
      {"bidirectional", "--bidirectional"},
      {"tanh", "--use_tanh=TRUE"},
      {"norm_after", "--normalize_after=true"},
      {"no_skip", "--has_skip_term=False"}};
  for (const auto& [name, flag] : flags) {
    const Case each(name);
    EXPECT_THAT(each.Run({flag}), Exits(0, "(flag)"));
    each.ExpectOutputs();
  }
  Case tanh("tanh");
  tanh.model.metadata = {{"use_tanh", "True"}, {"format", "pt"}};
  EXPECT_THAT(tanh.Run(), Exits(0, "use_tanh=true (metadata)"));
  tanh.ExpectOutputs();
  EXPECT_THAT(tanh.Run({"--use_tanh=false"}),
              Exits(1, R"(use_tanh was "true" and is now "false")"));
  tanh.model.metadata["use_tanh"] = "maybe";
  EXPECT_THAT(tanh.Run(), Exits(1, "--use_tanh=true"));
  EXPECT_THAT(tanh.Run({"--use_tanh"}), Exits(0, "2 already done"));
}

TEST(BatchInferenceTest, TheHeadReadsTheLastStepOfEachTensor) {
  Case plain("plain");
  const std::vector<float> weight = {0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, -2};
  plain.model.tensors["head.weight"] =
      *Tensor::FromValues<float>({2, 6}, weight)->Cast(DType::kFloat16);
  plain.model.tensors["head.bias"] = *Tensor::FromValues<float>({2}, {3, 4});
  ASSERT_OK(WriteSafetensors(plain.folder / "inputs.safetensors",
                             {.tensors = {{"a", *plain.input.Select(1, 0)},
                                          {"none", *Tensor::Zeros({0, 6})}}}));
  EXPECT_THAT(plain.Run({"--inputs=inputs.safetensors"}),
              Exits(2, "none: The sequence is empty"));
  const std::vector<float> last =
      *plain.output.Select(1, 0)->Select(0, -1)->ToVector<float>();
  ExpectNear(plain.folder / "out/a.npy",
             *Tensor::FromValues<float>({2}, {last[1] + 3, -2 * last[5] + 4}));
}

TEST(BatchInferenceTest, AWrongModelIsRefusedByName) {
  for (const std::string name : {"head.weight", "head.bias", "head.extra"}) {
    Case plain("plain");
    plain.model.tensors[name] = *Tensor::Zeros({5, 5});
    EXPECT_THAT(plain.Run(), Exits(1, name));
    EXPECT_FALSE(fs::exists(plain.folder / "out"));
  }
  Case plain("plain");
  EXPECT_THAT(plain.Run(), Exits(0, "2 succeeded"));
  plain.model.tensors["rnn_lst.1.bias"] = *Tensor::Zeros({12});
  EXPECT_THAT(plain.Run(), Exits(1, "the model differs"));
}

TEST(BatchInferenceTest, AHeadOfAnUnknownTypeIsNotLeftOut) {
  Case plain("plain");
  plain.model.tensors["head.weight"] =
      *Tensor::Zeros({2, 6}, {.dtype = DType::kFloat64});
  const fs::path path = plain.folder / "complex.safetensors";
  ASSERT_OK(WriteSafetensors(path, plain.model));
  std::string bytes = ReadFile(path);
  WriteFile(path, bytes.replace(bytes.find("F64"), 3, "C64"));
  EXPECT_THAT(plain.Run({"--model=complex.safetensors"}),
              Exits(1, "head.weight is C64"));
}

TEST(BatchInferenceTest, ExplainsItsCommandLine) {
  const fs::path folder = MakeFolder();
  for (const char* flag : {"--model", "--inputs", "--workers", "--shard"}) {
    EXPECT_THAT(RunIn(folder, {"--help"}),
                Exits(0, absl::StrCat("\n  ", flag)));
  }
  EXPECT_THAT(RunIn(folder, {"model.bin"}), Exits(1, "not a flag"));
  EXPECT_THAT(RunIn(folder, {"--model=m"}), Exits(1, "needs --inputs"));
  EXPECT_THAT(RunIn(folder, {"--inputs=i"}), Exits(1, "needs --output"));
  EXPECT_THAT(RunIn(folder, {"--shard=2/2"}), Exits(1, "0 to N-1"));
  EXPECT_THAT(RunIn(folder, {"--workers=-1"}), Exits(1, "workers"));
  EXPECT_THAT(RunIn(folder, {"--start_method=x"}), Exits(1, "forkserver"));
}

}  // namespace
}  // namespace tine::test
