// The model of batch_inference: an SRU, and perhaps a linear head on its last
// step.

#ifndef TINE_EXAMPLES_JOBS_BATCH_INFERENCE_MODEL_H_
#define TINE_EXAMPLES_JOBS_BATCH_INFERENCE_MODEL_H_

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/kernels/sru.h"
#include "tine/tine.h"

namespace batch_inference {

using StateDict = std::map<std::string, tine::Tensor>;

struct Model {
  tine::SruModel sru = {};
  std::optional<tine::Tensor> head_weight = {};  // [classes, features]
  std::optional<tine::Tensor> head_bias = {};    // [classes]

  static constexpr auto kTineFields =
      std::tuple(&Model::sru, &Model::head_weight, &Model::head_bias);
};

// The one copy of the weights, in float32, that all workers read.
absl::StatusOr<StateDict> FreezeAsFloat32(StateDict weights);

// Refers to `weights`, which are from FreezeAsFloat32.
absl::StatusOr<Model> MakeModel(StateDict weights, tine::SruOptions options);

// Each sequence is [length, features], and gives the head's [classes], or with
// no head the top layer's [length, output].
absl::StatusOr<std::vector<absl::StatusOr<tine::Tensor>>> Predict(
    const Model& model, const std::vector<tine::Tensor>& sequences);

}  // namespace batch_inference

#endif  // TINE_EXAMPLES_JOBS_BATCH_INFERENCE_MODEL_H_
