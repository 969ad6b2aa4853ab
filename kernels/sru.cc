#include "tine/kernels/sru.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <string>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/kernels/internal/scratch.h"
#include "tine/kernels/internal/sru_check.h"
#include "tine/kernels/internal/sru_cpu.h"
#include "tine/kernels/internal/sru_gpu.h"

namespace tine {
namespace {

using internal::AsDense;
using internal::Scratch;
using internal::SruBatchLayout;
using internal::TakeScratch;

float* Data(const Tensor& tensor) {
  return static_cast<float*>(tensor.raw_data());
}

absl::Status CheckLengths(const std::vector<int64_t>& lengths, int64_t steps,
                          int64_t batch) {
  if (!lengths.empty() && std::ssize(lengths) != batch) {
    return absl::InvalidArgumentError(
        absl::StrCat("There are ", lengths.size(), " lengths for a batch of ",
                     batch, ". Give one for each sequence, or none"));
  }
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] < 0 || lengths[i] > steps) {
      return absl::InvalidArgumentError(
          absl::StrCat("lengths[", i, "] is ", lengths[i],
                       " but should be from 0 to the input's ", steps));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> StartingState(const SruModel& model, int64_t batch,
                                     const std::optional<Tensor>& given) {
  const std::vector<int64_t> shape = {std::ssize(model.layers), batch,
                                      model.output_size()};
  if (!given) {
    return Tensor::Zeros(shape,
                         {.dtype = model.dtype(), .device = model.device()});
  }
  if (!std::ranges::equal(given->shape(), shape)) {
    return absl::InvalidArgumentError(
        absl::StrCat("The initial state is ", given->ToString(),
                     " but should be [", shape[0], ", ", shape[1], ", ",
                     shape[2], "], for layers, batch and output size"));
  }
  TINE_ASSIGN_OR_RETURN(
      const Tensor state,
      AsDense(*given, "The initial state", model.device(), model.dtype()));
  return state.Clone();
}

// With the longest sequence first, the ones that reach a step are a prefix.
SruBatchLayout PackedLayout(std::vector<int64_t> descending_lengths) {
  SruBatchLayout layout{.lengths = std::move(descending_lengths)};
  for (int64_t running = layout.batch(); running > 0;) {
    if (layout.lengths[running - 1] > layout.steps()) {
      layout.first_row.push_back(layout.rows() + running);
    } else {
      --running;
    }
  }
  return layout;
}

absl::StatusOr<SruResult> ForwardOnGpu(const SruModel& model,
                                       internal::SruGpuBatch batch,
                                       const std::vector<int64_t>& lengths,
                                       Device destination) {
  const TensorOptions options{.dtype = model.dtype(), .device = model.device()};
  if (!lengths.empty()) {
    TINE_ASSIGN_OR_RETURN(
        batch.lengths,
        Tensor::FromValues<int64_t>({std::ssize(lengths)}, lengths, options));
  }
  const Dims shape = batch.input.shape();
  TINE_ASSIGN_OR_RETURN(
      const Tensor output,
      batch.input.size() == 0
          ? Tensor::Empty({shape[0], shape[1], model.output_size()}, options)
          : internal::RunSruOnGpu(model, batch));
  SruResult result;
  TINE_ASSIGN_OR_RETURN(result.output, output.To(destination));
  TINE_ASSIGN_OR_RETURN(result.final_state, batch.state.To(destination));
  return result;
}

// Pads the sequences on the device that holds them, so that the batch is copied
// to the GPU and back only once.
absl::StatusOr<std::vector<Tensor>> ForwardPadded(
    const SruModel& model, const std::vector<Tensor>& sequences) {
  std::vector<Tensor> outputs;
  if (sequences.empty()) return outputs;
  SruForwardOptions options;
  for (const Tensor& each : sequences) {
    options.lengths.push_back(each.shape()[0]);
  }
  const auto steps_of = [&](const Tensor& batch,
                            int64_t i) -> absl::StatusOr<Tensor> {
    TINE_ASSIGN_OR_RETURN(const Tensor padded, batch.Select(1, i));
    return padded.Slice(0, 0, options.lengths[i]);
  };
  TINE_ASSIGN_OR_RETURN(
      const Tensor input,
      Tensor::Zeros({std::ranges::max(options.lengths), std::ssize(sequences),
                     model.input_size()},
                    {.dtype = model.dtype(), .device = sequences[0].device()}));
  for (int64_t i = 0; i < std::ssize(sequences); ++i) {
    TINE_ASSIGN_OR_RETURN(const Tensor place, steps_of(input, i));
    TINE_RETURN_IF_ERROR(place.CopyFrom(sequences[i]));
  }
  TINE_ASSIGN_OR_RETURN(const SruResult result,
                        SruForward(model, input, options));
  for (int64_t i = 0; i < std::ssize(sequences); ++i) {
    TINE_ASSIGN_OR_RETURN(const Tensor view, steps_of(result.output, i));
    TINE_ASSIGN_OR_RETURN(const Tensor own, view.Clone());
    TINE_ASSIGN_OR_RETURN(outputs.emplace_back(),
                          own.To(sequences[i].device()));
  }
  return outputs;
}

}  // namespace

absl::StatusOr<SruResult> SruForward(const SruModel& model, const Tensor& input,
                                     const SruForwardOptions& options) {
  TINE_RETURN_IF_ERROR(internal::CheckSruModel(model));
  if (input.rank() != 3 || input.shape()[2] != model.input_size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The input is ", input.ToString(),
        " but the model takes [length, batch, ", model.input_size(), "]"));
  }
  const int64_t steps = input.shape()[0];
  const int64_t batch = input.shape()[1];
  TINE_RETURN_IF_ERROR(CheckLengths(options.lengths, steps, batch));
  TINE_ASSIGN_OR_RETURN(
      const Tensor dense,
      AsDense(input, "The input", model.device(), model.dtype()));
  SruResult result;
  TINE_ASSIGN_OR_RETURN(result.final_state,
                        StartingState(model, batch, options.initial_state));
  if (model.device().is_cuda()) {
    return ForwardOnGpu(model, {dense, std::nullopt, result.final_state},
                        options.lengths, input.device());
  }
  TINE_ASSIGN_OR_RETURN(result.output,
                        Tensor::Empty({steps, batch, model.output_size()}));
  if (input.size() == 0) return result;

  SruBatchLayout layout{.lengths = options.lengths};
  layout.lengths.resize(batch, steps);
  for (int64_t step = 1; step <= steps; ++step) {
    layout.first_row.push_back(step * batch);
  }
  TINE_RETURN_IF_ERROR(internal::RunSruOnCpu(model, layout, Data(dense),
                                             Data(result.final_state),
                                             Data(result.output)));
  return result;
}

absl::StatusOr<std::vector<Tensor>> SruForwardEach(
    const SruModel& model, absl::Span<const Tensor> sequences) {
  TINE_RETURN_IF_ERROR(internal::CheckSruModel(model));
  const int64_t input_size = model.input_size();
  const int64_t output_size = model.output_size();
  const bool on_gpu = model.device().is_cuda();
  std::vector<Tensor> inputs;
  for (const Tensor& sequence : sequences) {
    const std::string name = sequences.size() == 1
                                 ? "The sequence"
                                 : absl::StrCat("Sequence ", inputs.size());
    if (sequence.rank() != 2 || sequence.shape()[1] != input_size) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " is ", sequence.ToString(),
                       " but the model takes [length, ", input_size, "]"));
    }
    TINE_ASSIGN_OR_RETURN(
        inputs.emplace_back(),
        AsDense(sequence, name, on_gpu ? sequence.device() : Device::Cpu(),
                model.dtype()));
  }
  if (on_gpu) return ForwardPadded(model, inputs);
  std::vector<Tensor> outputs;
  for (const Tensor& input : inputs) {
    TINE_ASSIGN_OR_RETURN(outputs.emplace_back(),
                          Tensor::Empty({input.shape()[0], output_size}));
  }

  const auto length = [&](size_t i) { return inputs[i].shape()[0]; };
  std::vector<size_t> order(inputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::ranges::greater(), length);
  std::vector<int64_t> lengths(order.size());
  std::ranges::transform(order, lengths.begin(), length);
  const SruBatchLayout layout = PackedLayout(std::move(lengths));
  const auto for_each_step = [&](const auto& visit) {
    for (int64_t place = 0; place < layout.batch(); ++place) {
      for (int64_t step = 0; step < layout.lengths[place]; ++step) {
        visit(order[place], step, layout.first_row[step] + place);
      }
    }
  };

  TINE_ASSIGN_OR_RETURN(const Scratch input,
                        TakeScratch(layout.rows() * input_size));
  TINE_ASSIGN_OR_RETURN(const Scratch output,
                        TakeScratch(layout.rows() * output_size));
  TINE_ASSIGN_OR_RETURN(const Tensor state,
                        StartingState(model, layout.batch(), std::nullopt));
  for_each_step([&](size_t i, int64_t step, int64_t row) {
    std::copy_n(Data(inputs[i]) + step * input_size, input_size,
                input.get() + row * input_size);
  });
  TINE_RETURN_IF_ERROR(internal::RunSruOnCpu(model, layout, input.get(),
                                             Data(state), output.get()));
  for_each_step([&](size_t i, int64_t step, int64_t row) {
    std::copy_n(output.get() + row * output_size, output_size,
                Data(outputs[i]) + step * output_size);
  });
  return outputs;
}

void ReleaseSruScratch() { internal::ReleaseIdleScratch(); }

}  // namespace tine
