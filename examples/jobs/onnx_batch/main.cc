// Runs an ONNX model over the rows of a table. docs/onnx.md is its manual.

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "tine/examples/jobs/onnx_batch/model/embedding.h"
#include "tine/examples/jobs/onnx_batch/model/external_data.h"
#include "tine/examples/jobs/onnx_batch/plan.h"
#include "tine/examples/jobs/onnx_batch/worker.h"
#include "tine/launcher/batch/flags.h"
#include "tine/launcher/table/table_job.h"
#include "tine/tine.h"

ABSL_FLAG(std::string, model, "", "The .onnx file.");
ABSL_FLAG(std::string, id_column, "",
          "A column that is copied to the output as it was written.");
ABSL_FLAG(std::string, tokenizer, "",
          "A WordPiece tokenizer.json, to turn text into the model's inputs.");
ABSL_FLAG(std::string, text_column, "",
          "The column that --tokenizer reads. By default, text.");
ABSL_FLAG(std::optional<size_t>, max_length, std::nullopt,
          "Truncates each text to this many tokens. By default, as the "
          "tokenizer's file says.");
ABSL_FLAG(
    std::string, pooling, "",
    "mean or cls: gives one column, embedding, from the tokens' vectors.");
ABSL_FLAG(bool, normalize, false, "Scales each embedding to length 1.");
ABSL_FLAG(std::vector<std::string>, feed, {},
          "INPUT=COLUMN,... for inputs that are not named as their columns.");
ABSL_FLAG(std::vector<std::string>, model_outputs, {},
          "The model's outputs to keep, with commas. By default, all.");
ABSL_FLAG(std::optional<int>, window, std::nullopt,
          "The rows that a worker takes at once and sorts by length. By "
          "default up to 16 batches of tokens, or one batch of anything else "
          "or with --timeout, which limits a window's time.");

namespace onnx_batch {
namespace {

// The CPUs that a pool gives each worker. A pool tells its workers that number,
// but ONNX Runtime needs it sooner, while it loads the model.
int ThreadsOfWorker(const tine::PoolOptions& pool) {
  int threads = 0;
  const char* chosen = std::getenv("OMP_NUM_THREADS");
  if (chosen && absl::SimpleAtoi(chosen, &threads) && threads > 0) {
    return threads;
  }
  if (pool.workers <= 0) return 1;
  return std::max(tine::AvailableCpuCount() / pool.workers, 1);
}

absl::StatusOr<Settings> SettingsFromFlags(const tine::BatchOptions& options) {
  Settings settings = {
      .model = tine::UserPath(absl::GetFlag(FLAGS_model)),
      .tokenizer = tine::UserPath(absl::GetFlag(FLAGS_tokenizer)),
      .text_column = absl::GetFlag(FLAGS_text_column),
      .max_length = absl::GetFlag(FLAGS_max_length),
      .feeds = {},
      .model_outputs = absl::GetFlag(FLAGS_model_outputs),
      .normalize = absl::GetFlag(FLAGS_normalize),
      .batch_size = options.batch_size,
      .threads = ThreadsOfWorker(options.pool),
      .id_column = absl::GetFlag(FLAGS_id_column)};
  if (settings.model.empty() || options.inputs.empty() ||
      options.output.empty()) {
    return absl::InvalidArgumentError(
        "Give --model, --inputs and --output; --help says more");
  }
  if (options.batch_size < 1 || absl::GetFlag(FLAGS_window).value_or(1) < 1) {
    return absl::InvalidArgumentError(
        "--batch_size and --window must be at least 1");
  }
  if (!settings.tokenizer.empty()) {
    if (settings.text_column.empty()) settings.text_column = "text";
  } else if (!settings.text_column.empty() || settings.max_length) {
    return absl::InvalidArgumentError(
        "--text_column and --max_length need --tokenizer=tokenizer.json");
  }
  const std::string pooling = absl::GetFlag(FLAGS_pooling);
  if (pooling == "mean" || pooling == "cls") {
    settings.pooling = pooling == "mean" ? Pooling::kMean : Pooling::kCls;
  } else if (!pooling.empty()) {
    return absl::InvalidArgumentError("--pooling must be mean or cls");
  }
  for (const std::string& feed : absl::GetFlag(FLAGS_feed)) {
    const std::pair<std::string, std::string> names =
        absl::StrSplit(feed, absl::MaxSplits('=', 1));
    if (names.second.empty() || !settings.feeds.insert(names).second) {
      return absl::InvalidArgumentError(
          "Write --feed=INPUT=COLUMN,INPUT=COLUMN, with each input once");
    }
  }
  return settings;
}

// Every file that the results depend on.
absl::StatusOr<std::vector<std::filesystem::path>> ModelFiles(
    const Settings& settings) {
  std::ifstream model(settings.model);
  TINE_ASSIGN_OR_RETURN(const auto external, ExternalDataFiles(model));
  std::vector<std::filesystem::path> files = {settings.model};
  for (const std::string& location : external) {
    files.push_back(settings.model.parent_path() / location);
  }
  if (!settings.tokenizer.empty()) files.push_back(settings.tokenizer);
  return files;
}

// The flags that the results depend on.
std::map<std::string, std::string> RecordedSettings(const Settings& settings) {
  return {
      {"feed", absl::StrJoin(settings.feeds, ",", absl::PairFormatter("="))},
      {"max_length",
       settings.max_length ? absl::StrCat(*settings.max_length) : ""},
      {"model_outputs", absl::StrJoin(settings.model_outputs, ",")},
      {"normalize", settings.normalize ? "true" : "false"},
      {"pooling", absl::GetFlag(FLAGS_pooling)},
      {"text_column", settings.text_column}};
}

int WindowRows(const ModelNeeds& needs, const tine::PoolOptions& pool) {
  // So --timeout limits one batch's time, as it does in the other jobs.
  const bool is_timed = pool.task_timeout != absl::InfiniteDuration();
  const size_t rows =
      needs.batch_size * (is_timed ? 1 : needs.batches_in_window);
  return absl::GetFlag(FLAGS_window).value_or(std::min<size_t>(rows, INT_MAX));
}

tine::Context ServerContext() {
  tine::Context context = tine::ContextFromFlags();
  // The job's server is its forkserver, so it needs no other to start it.
  if (context.start_method == tine::StartMethod::kForkServer) {
    context.start_method = tine::StartMethod::kSpawn;
  }
  // Arrow's own allocator would hold 6 MiB of huge pages in every worker.
  context.process.environment["ARROW_DEFAULT_MEMORY_POOL"] = "system";
  return context;
}

absl::StatusOr<tine::BatchReport> Run() {
  tine::BatchOptions options = tine::BatchOptionsFromFlags();
  TINE_ASSIGN_OR_RETURN(const Settings settings, SettingsFromFlags(options));

  TINE_ASSIGN_OR_RETURN(
      const tine::ForkServer server,
      tine::LaunchForkServer(ServerContext(), &Preload, settings));
  TINE_ASSIGN_OR_RETURN(auto asked,
                        tine::Launch(server.context(), &AskModelNeeds));
  TINE_ASSIGN_OR_RETURN(const ModelNeeds needs, asked.Join());
  TINE_ASSIGN_OR_RETURN(options.model_files, ModelFiles(settings));
  options.settings = RecordedSettings(settings);
  options.batch_size = WindowRows(needs, options.pool);
  options.id_column = settings.id_column;
  options.columns = needs.columns;
  return tine::RunTableJob(server.context(), options, &ProcessWindow,
                           &SetUpWorker);
}

}  // namespace
}  // namespace onnx_batch

int main(int argc, char** argv) {
  tine::ParseBatchFlags(
      argc, argv,
      "Runs an ONNX model over the rows of a table.\n\n"
      "  onnx_batch --model=FILE.onnx --inputs=PATH --output=FILE\n"
      "      [--tokenizer=tokenizer.json --text_column=NAME --pooling=mean]\n\n"
      "The inputs are Parquet, CSV, TSV, JSON Lines, Arrow or .npy, or a "
      "folder\n"
      "of those. The output is one .parquet, .jsonl or .npy file.");
  tine::Init(argc, argv, {.start_forkserver = false});
  return tine::PrintBatchReport(onnx_batch::Run());
}
