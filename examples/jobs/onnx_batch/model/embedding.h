// One vector for a row, from a model's output, as sentence-transformers has it.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_EMBEDDING_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_EMBEDDING_H_

#include "absl/status/statusor.h"
#include "tine/tine.h"

namespace onnx_batch {

enum class Pooling {
  kNone,  // The output is a vector already.
  kMean,  // The mean over the tokens that the mask keeps.
  kCls,   // The first token's vector.
};

// `output` is tokens × features, or with kNone only features. `mask` is the
// row's attention mask, or null. The result is float32, and of length 1 if
// `normalize` is set, unless it is all zeros.
absl::StatusOr<tine::Tensor> Embedding(const tine::Tensor& output,
                                       const tine::Tensor* mask,
                                       Pooling pooling, bool normalize);

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_EMBEDDING_H_
