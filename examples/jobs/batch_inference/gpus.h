// What batch_inference does with --device=cuda.

#ifndef TINE_EXAMPLES_JOBS_BATCH_INFERENCE_GPUS_H_
#define TINE_EXAMPLES_JOBS_BATCH_INFERENCE_GPUS_H_

#include "absl/status/statusor.h"
#include "tine/examples/jobs/batch_inference/model.h"
#include "tine/launcher/batch/batch.h"

namespace batch_inference {

// Runs the job with its workers spread over the first `gpus` GPUs. `model` is
// on the CPU, where its head stays.
absl::StatusOr<tine::BatchReport> RunOnGpus(const tine::Context& context,
                                            tine::BatchOptions options,
                                            const Model& model, int gpus);

}  // namespace batch_inference

#endif  // TINE_EXAMPLES_JOBS_BATCH_INFERENCE_GPUS_H_
