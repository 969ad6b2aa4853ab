// What batch_inference does with no inputs: the embedded handwritten digits.

#ifndef TINE_EXAMPLES_JOBS_BATCH_INFERENCE_DIGITS_H_
#define TINE_EXAMPLES_JOBS_BATCH_INFERENCE_DIGITS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tine/launcher/batch/batch.h"

namespace batch_inference {

using Job = absl::FunctionRef<absl::StatusOr<tine::BatchReport>(
    const tine::BatchOptions&)>;

// Runs `job` over the held-out digits, and prints how many its results get
// right. With no output in `options`, they go to a folder that is then removed.
absl::StatusOr<tine::BatchReport> ClassifyDigits(tine::BatchOptions options,
                                                 Job job);

}  // namespace batch_inference

#endif  // TINE_EXAMPLES_JOBS_BATCH_INFERENCE_DIGITS_H_
