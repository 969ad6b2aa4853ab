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

// Removes from the names the prefix that wrapper modules added, such as the
// "module." of DataParallel or the "rnn." of a module that holds the SRU.
// Returns that prefix, which is empty if there was none.
absl::StatusOr<std::string> DropWrapperPrefix(StateDict& weights);

// The one copy of the weights, in float32, that all workers read.
absl::StatusOr<StateDict> FreezeAsFloat32(StateDict weights);

// Refers to `weights`, which are from FreezeAsFloat32.
absl::StatusOr<Model> MakeModel(StateDict weights, tine::SruOptions options);

// Each sequence is [length, features], and gives the head's [classes], or with
// no head the top layer's [length, output]. An input of [N, length, features]
// is N sequences, and gives their results stacked. Integers and booleans are
// converted.
absl::StatusOr<std::vector<absl::StatusOr<tine::Tensor>>> Predict(
    const Model& model, const std::vector<tine::Tensor>& sequences);

}  // namespace batch_inference

#endif  // TINE_EXAMPLES_JOBS_BATCH_INFERENCE_MODEL_H_
