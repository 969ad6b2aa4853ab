// The code in docs/sru.md.

#include "tine/kernels/sru.h"

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "absl/status/statusor.h"
#include "tine/serialization/formats/safetensors.h"
#include "tine/tine.h"

absl::StatusOr<tine::SruModel> Load(const std::filesystem::path& path) {
  TINE_ASSIGN_OR_RETURN(const tine::TensorFile file,
                        tine::ReadSafetensors(path));
  return tine::SruModel::FromStateDict(file.tensors, {.bidirectional = true});
}

// `input` is a padded batch: [length, batch, input_size].
absl::StatusOr<tine::SruResult> Run(const tine::SruModel& model,
                                    const tine::Tensor& input) {
  return tine::SruForward(model, input, {.lengths = {128, 40, 97}});
}

absl::StatusOr<tine::SruModel> MoveToGpu(const tine::SruModel& model) {
  return model.To(tine::Device::Cuda(0), tine::DType::kFloat16);
}

int main() {
  const auto zeros = [](tine::Dims shape) {
    return tine::Tensor::Zeros(shape).value();
  };
  const char* folder = std::getenv("TEST_TMPDIR");
  const auto path =
      std::filesystem::path(folder ? folder : ".") / "model.safetensors";
  const absl::Status written =
      tine::WriteSafetensors(path, {.tensors = {
                                        {"rnn_lst.0.weight", zeros({4, 12})},
                                        {"rnn_lst.0.weight_c", zeros({8})},
                                        {"rnn_lst.0.bias", zeros({8})},
                                        {"rnn_lst.0.scale_x", zeros({1})},
                                    }});
  if (!written.ok()) std::cerr << written << "\n";
  const tine::SruModel model = Load(path).value();
  const tine::Tensor input = zeros({128, 3, 4});
  const tine::Tensor on_cpu = Run(model, input).value().output;
  const tine::Tensor on_gpu =
      Run(MoveToGpu(model).value(), input).value().output;
  return on_cpu.ToString() == "float32[128, 3, 4]" &&
                 on_gpu.ToString() == "float16[128, 3, 4]"
             ? 0
             : 1;
}
