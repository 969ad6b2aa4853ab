// The command line that batch programs share: --inputs, --output, --workers,
// --start_method, --batch_size, --timeout, --shard, --max_failures,
// --max_initial_failures, --worker_memory_limit and --prefix_worker_output.
// Linking this defines those flags; add your own with ABSL_FLAG.
//
//   int main(int argc, char** argv) {
//     tine::ParseBatchFlags(argc, argv, "Runs my model over a folder.");
//     tine::Init(argc, argv);
//     tine::BatchOptions options = tine::BatchOptionsFromFlags();
//     options.model_files = {tine::UserPath(absl::GetFlag(FLAGS_model))};
//     tine::RunBatchJob(tine::ContextFromFlags(), options, ...);
//
// Nothing here blocks, but to look up a user's home folder. All but
// ParseBatchFlags is thread-safe.

#ifndef TINE_LAUNCHER_BATCH_FLAGS_H_
#define TINE_LAUNCHER_BATCH_FLAGS_H_

#include <filesystem>
#include <string_view>

#include "tine/launcher/batch/options.h"
#include "tine/launcher/process/context.h"

namespace tine {

// Parses all the program's flags. Exits with 0 after --help, which shows
// `usage`, and with 1 after a mistake or an argument that is not a flag. Then
// lets SIGTERM and Ctrl-C stop jobs, as StopBatchJobsOnSignals does.
void ParseBatchFlags(int argc, char** argv, std::string_view usage);

// Also sets `stack_traces`.
Context ContextFromFlags();
// Also sets `print_log`.
BatchOptions BatchOptionsFromFlags();

// `path` made absolute from where the user stands, which under `bazel run` is
// not the current folder. Expands a leading "~" or "~user", as a shell does not
// after
// "--flag=". An empty path stays empty.
std::filesystem::path UserPath(std::string_view path);

}  // namespace tine

#endif  // TINE_LAUNCHER_BATCH_FLAGS_H_
