// Finds the files in which an ONNX model keeps weights outside itself. ONNX
// Runtime reads them, but has no call that names them.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_EXTERNAL_DATA_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_EXTERNAL_DATA_H_

#include <istream>
#include <set>
#include <string>

#include "absl/status/statusor.h"

namespace onnx_batch {

// Their paths from the model's folder. It seeks past the weights that are in
// `model` itself. A model in ONNX Runtime's own format, .ort, has none.
//
// Errors: kDataLoss if `model` is not a Protocol Buffers message, or is nested
// more than 100 deep, which that library refuses too.
absl::StatusOr<std::set<std::string>> ExternalDataFiles(std::istream& model);

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_EXTERNAL_DATA_H_
