// An ONNX model in ONNX Runtime, loaded once and then used by forked processes.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_SESSION_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_SESSION_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/tine.h"

namespace onnx_batch {

// The size of an axis that the model leaves open.
inline constexpr int64_t kAnySize = -1;

// An input or an output of a model.
struct Port {
  std::string name;
  // Absent unless it is a tensor of numbers or booleans.
  std::optional<tine::DType> dtype;
  // Absent if the model does not say.
  std::optional<std::vector<int64_t>> shape;
};

// Such as `input_ids int64[?, ?]`, and several of those with commas.
std::string Describe(const Port& port);
std::string Describe(const std::vector<Port>& ports);

class Session {
 public:
  // Loads, optimizes and prepacks the model, to run on `threads` threads. It
  // starts none, so the process may still fork, and its children share all the
  // weights. A session lasts as long as its process.
  static absl::StatusOr<const Session*> Open(const std::filesystem::path& path,
                                             int threads);

  // Call once in each process that will call Run.
  void StartThreads() const;

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  // Takes a contiguous tensor for each of inputs(), and gives one for each of
  // `wanted`. All of those ports must have a dtype.
  absl::StatusOr<std::vector<tine::Tensor>> Run(
      const std::vector<tine::Tensor>& inputs,
      const std::vector<Port>& wanted) const;

 private:
  struct Runtime;

  Session() = default;

  std::shared_ptr<Runtime> runtime_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_MODEL_SESSION_H_
