#include "tine/kernels/internal/sru_gpu.h"

#include <cstdint>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/kernels/internal/gpu_calls.h"
#include "tine/kernels/internal/sru_gpu_threads.h"

namespace tine::internal {
namespace {

// A new tensor like `steps`, but whose last dimension is `width`.
absl::StatusOr<Tensor> NewSteps(const Tensor& steps, int64_t width) {
  return Tensor::Empty({steps.shape()[0], steps.shape()[1], width},
                       {.dtype = steps.dtype(), .device = steps.device()});
}

absl::Status Launch(std::string_view kernel, const Tensor& output,
                    int64_t threads, const void* job) {
  return LaunchSruKernel(output.device().index(),
                         absl::StrCat(kernel, "_", DTypeName(output.dtype())),
                         threads, job);
}

absl::StatusOr<Tensor> Multiply(const Tensor& steps, const Tensor& weight,
                                bool transposed = false) {
  TINE_ASSIGN_OR_RETURN(Tensor product,
                        NewSteps(steps, weight.shape()[transposed ? 0 : 1]));
  TINE_RETURN_IF_ERROR(GemmOnGpu(steps, weight, transposed, product));
  return product;
}

absl::Status Normalize(const Tensor& input, const Tensor& weight,
                       const Tensor& bias, const Tensor& output) {
  const sru_gpu::Normalization job{.input = input.raw_data(),
                                   .weight = weight.raw_data(),
                                   .bias = bias.raw_data(),
                                   .output = output.raw_data(),
                                   .rows = input.size() / weight.size(),
                                   .width = weight.size()};
  return Launch("sru_normalize", output, job.rows * sru_gpu::kWarpThreads,
                &job);
}

absl::StatusOr<Tensor> RunLayer(const SruModel& model, const SruLayer& layer,
                                const SruGpuBatch& batch) {
  const std::optional<Tensor>& norm_weight = layer.layer_norm_weight;
  const std::optional<Tensor>& norm_bias = layer.layer_norm_bias;
  Tensor features = batch.input;
  if (norm_weight && norm_bias && !model.options.normalize_after) {
    TINE_ASSIGN_OR_RETURN(features, NewSteps(features, norm_weight->size()));
    TINE_RETURN_IF_ERROR(
        Normalize(batch.input, *norm_weight, *norm_bias, features));
  }
  if (layer.weight_proj) {
    TINE_ASSIGN_OR_RETURN(features, Multiply(features, *layer.weight_proj));
  }
  TINE_ASSIGN_OR_RETURN(const Tensor products,
                        Multiply(features, layer.weight));
  TINE_ASSIGN_OR_RETURN(Tensor output, NewSteps(features, model.output_size()));
  TINE_RETURN_IF_ERROR(
      RecurOnGpu(model.options, layer, batch, products, output));
  if (norm_weight && norm_bias && model.options.normalize_after) {
    TINE_RETURN_IF_ERROR(Normalize(output, *norm_weight, *norm_bias, output));
  }
  return output;
}

}  // namespace

absl::Status RecurOnGpu(const SruOptions& options, const SruLayer& layer,
                        const SruGpuBatch& batch, const Tensor& products,
                        const Tensor& output, int steps_ahead) {
  const int64_t width = output.shape()[2];
  const auto per_unit = static_cast<int32_t>(products.shape()[2] / width);
  const bool skips_input = options.has_skip_term && per_unit == 3;
  const sru_gpu::Recurrence job{
      .products = products.raw_data(),
      .residual = skips_input ? batch.input.raw_data() : nullptr,
      .weight_c = layer.weight_c.raw_data(),
      .bias = layer.bias.raw_data(),
      .scale_x = layer.scale_x.raw_data(),
      .lengths = static_cast<const int64_t*>(
          batch.lengths ? batch.lengths->raw_data() : nullptr),
      .state = batch.state.raw_data(),
      .output = output.raw_data(),
      .steps = output.shape()[0],
      .batch = output.shape()[1],
      .width = width,
      .first_backward = options.bidirectional ? width / 2 : width,
      .products_per_unit = per_unit,
      .use_tanh = options.use_tanh ? 1 : 0};
  return Launch(absl::StrCat("sru_recur", steps_ahead), output,
                job.batch * width, &job);
}

absl::StatusOr<Tensor> RunSruOnGpu(const SruModel& model,
                                   const SruGpuBatch& batch) {
  SruGpuBatch stage = batch;
  if (model.input_to_hidden) {
    TINE_ASSIGN_OR_RETURN(stage.input,
                          Multiply(batch.input, *model.input_to_hidden,
                                   /*transposed=*/true));
  }
  int64_t index = 0;
  for (const SruLayer& layer : model.layers) {
    TINE_ASSIGN_OR_RETURN(stage.state, batch.state.Select(0, index++));
    TINE_ASSIGN_OR_RETURN(stage.input, RunLayer(model, layer, stage));
  }
  return stage.input;
}

}  // namespace tine::internal
