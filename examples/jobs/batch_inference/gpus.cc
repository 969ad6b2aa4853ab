#include "tine/examples/jobs/batch_inference/gpus.h"

#include <utility>

#include "tine/examples/jobs/gpu_keepers/keepers.h"
#include "tine/tine.h"

namespace batch_inference {
namespace {

absl::StatusOr<Model> ToGpu(int gpu, Model model) {
  TINE_ASSIGN_OR_RETURN(model.sru, model.sru.To(tine::Device::Cuda(gpu)));
  return model;
}

}  // namespace

absl::StatusOr<tine::BatchReport> RunOnGpus(const tine::Context& context,
                                            tine::BatchOptions options,
                                            const Model& model, int gpus) {
  TINE_ASSIGN_OR_RETURN(const auto keepers, gpu_keepers::Launch<Model, &ToGpu>(
                                                context, gpus, model));
  for (int gpu = 0; gpu < gpus; ++gpu) options.pool.gpus.push_back(gpu);
  return tine::RunBatchJob(context, options, &Predict,
                           &gpu_keepers::Borrow<Model>, keepers.addresses);
}

}  // namespace batch_inference
