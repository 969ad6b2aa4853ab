// The snippets of docs/stages.md.

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/tine.h"

namespace {

struct Model {
  int classes;
};

Model Load(int classes) { return {classes}; }

absl::StatusOr<tine::Tensor> Decode(const std::string& path) {
  if (path.empty()) return absl::NotFoundError("No such picture");
  return tine::Tensor::Zeros({3, 224, 224}, {.recycled = true});
}

std::vector<int> Predict(Model& model,
                         const std::vector<tine::Tensor>& images) {
  return std::vector<int>(images.size(), model.classes - 1);
}

TEST(Manual, Stages) {
  const tine::Context context;
  const std::vector<std::string> paths = {"a.jpg", "", "b.jpg"};
  std::vector<int> labels;

  auto decoders = tine::LaunchPool(context, {.workers = 3});
  auto pool = tine::LaunchPool(context, {.workers = 1}, &Load, 1000);
  auto predict = pool->Batched(
      &Predict, {.max_batch = 16, .max_wait = absl::Milliseconds(5)});
  for (absl::StatusOr<int>& y : predict.Map(decoders->Map(&Decode, paths))) {
    labels.push_back(y.value_or(-1));
  }
  EXPECT_THAT(labels, testing::ElementsAre(999, -1, 999));

  const tine::Tensor image = Decode("c.jpg").value();
  tine::Future<int> label = predict.Submit(image);  // From any thread.
  EXPECT_EQ(label.Get().value(), 999);
}

}  // namespace
