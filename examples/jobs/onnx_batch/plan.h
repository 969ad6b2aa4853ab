// What the job's flags mean for one model: where each of its inputs comes from,
// and what becomes of its outputs.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_PLAN_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_PLAN_H_

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/examples/jobs/onnx_batch/model/batcher.h"
#include "tine/examples/jobs/onnx_batch/model/embedding.h"
#include "tine/examples/jobs/onnx_batch/text/tokenizer.h"

namespace onnx_batch {

// The columns that a tokenizer makes.
inline constexpr std::string_view kIds = "input_ids";
inline constexpr std::string_view kMask = "attention_mask";
inline constexpr std::string_view kTypeIds = "token_type_ids";

// The flags; main.cc describes them.
struct Settings {
  std::filesystem::path model;
  std::filesystem::path tokenizer;
  std::string text_column;
  std::optional<size_t> max_length;
  // Columns by the name of the input that they feed.
  std::map<std::string, std::string> feeds;
  std::vector<std::string> model_outputs;
  Pooling pooling = Pooling::kNone;
  bool normalize = false;
  int batch_size = 1;
  int threads = 1;
  std::string id_column;

  bool gives_embedding() const {
    return pooling != Pooling::kNone || normalize;
  }

  static constexpr auto kTineFields = std::tuple(
      &Settings::model, &Settings::tokenizer, &Settings::text_column,
      &Settings::max_length, &Settings::feeds, &Settings::model_outputs,
      &Settings::pooling, &Settings::normalize, &Settings::batch_size,
      &Settings::threads, &Settings::id_column);
};

// Where one input of the model comes from.
struct Feed {
  enum class Source {
    kColumn,
    kTokenizer,
    // The column if the table has it. Otherwise ones for a mask, or zeros for
    // token types, as many as the row has token ids.
    kColumnOrDefault,
  };
  Source source = Source::kColumn;
  std::string column;
};

struct Plan {
  Settings settings;
  std::optional<Tokenizer> tokenizer;
  // One for each of the model's inputs.
  std::vector<Feed> feeds;
  // Which input takes the token ids.
  std::optional<size_t> ids;
  Batching batching;
};

// Loads the model and the tokenizer, and starts no thread. An error names the
// flag that would mend it.
absl::StatusOr<Plan> MakePlan(const Settings& settings);

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_PLAN_H_
