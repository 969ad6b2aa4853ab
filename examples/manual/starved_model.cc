// The program in the picture of docs/tracing.md: decoders that are too slow for
// the batched model that they feed. Sleeping stands in for the work of both.

#include <iostream>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tine/tine.h"

namespace {

struct Model {
  int classes;
};

Model Load(int classes) {
  absl::SleepFor(absl::Milliseconds(25));
  return {classes};
}

absl::StatusOr<tine::Tensor> Decode(int picture) {
  absl::SleepFor(absl::Milliseconds(30 + picture * 7 % 20));
  return tine::Tensor::Zeros({3, 224, 224}, {.recycled = true});
}

std::vector<int> Predict(Model& model,
                         const std::vector<tine::Tensor>& images) {
  absl::SleepFor(absl::Milliseconds(3));
  return std::vector<int>(images.size(), model.classes - 1);
}

absl::Status Classify(const std::vector<int>& pictures) {
  const tine::Context context;
  TINE_ASSIGN_OR_RETURN(auto decoders,
                        tine::LaunchPool(context, {.workers = 3}));
  TINE_ASSIGN_OR_RETURN(auto pool,
                        tine::LaunchPool(context, {.workers = 1}, &Load, 1000));
  auto predict = pool.Batched(
      &Predict, {.max_batch = 16, .max_wait = absl::Milliseconds(5)});
  auto images = decoders.Map({.task = {.name = "decode"}}, &Decode, pictures);
  auto labels = predict.Map({.task = {.name = "predict"}}, std::move(images));
  for (const absl::StatusOr<int>& label : labels) {
    if (!label.ok()) return label.status();
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  std::vector<int> pictures(24);
  std::iota(pictures.begin(), pictures.end(), 0);
  const absl::Status status = Classify(pictures);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
