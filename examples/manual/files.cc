// The code in docs/files.md.

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "dlpack/dlpack.h"
#include "tine/serialization/adapters/dlpack.h"
#include "tine/tine.h"

namespace {

absl::StatusOr<tine::Tensor> ReadHead(const std::filesystem::path& path) {
  TINE_ASSIGN_OR_RETURN(tine::TensorFile model, tine::ReadSafetensors(path));
  return model.tensors.at("head.weight");  // Keeps the mapping alive.
}

absl::StatusOr<tine::Tensor> ThereAndBack(const tine::Tensor& tensor) {
  TINE_ASSIGN_OR_RETURN(DLManagedTensorVersioned * theirs,
                        tine::ToDLPack(tensor));
  return tine::FromDLPack(theirs);  // The same memory.
}

}  // namespace

int main() {
  const char* folder = std::getenv("TEST_TMPDIR");
  const std::filesystem::path path =
      (folder ? folder : std::filesystem::temp_directory_path()) /
      ("head-" + std::to_string(getpid()) + ".safetensors");
  const auto weight = tine::Tensor::FromValues<float>({2}, {3, 4}).value();
  if (!tine::WriteSafetensors(path, {{{"head.weight", weight}}}).ok()) return 1;
  const tine::Tensor head = ReadHead(path).value();
  std::filesystem::remove(path);
  const bool right = head.values<const float>()->back() == 4 &&
                     ThereAndBack(head).value().raw_data() == head.raw_data();
  return right ? 0 : 1;
}
