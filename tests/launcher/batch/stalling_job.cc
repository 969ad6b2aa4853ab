// A batch job for signals_test, with the main of any other. It copies its
// inputs, but stalls in the phase that --stall names, after writing the files
// "pid" and then "stalled" beside the output.

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "tine/launcher/batch/batch.h"
#include "tine/launcher/batch/flags.h"
#include "tine/tine.h"

ABSL_FLAG(std::string, stall, "", "main, setup, batch, callback or exit.");
ABSL_FLAG(std::string, model, "", "A file that the results depend on.");
ABSL_FLAG(bool, own_handler, false, "Exits with 7 on SIGTERM.");

namespace {

void StallIf(std::string_view phase) {
  if (absl::GetFlag(FLAGS_stall) != phase) return;
  const std::filesystem::path output = tine::BatchOptionsFromFlags().output;
  std::ofstream(output.parent_path() / "pid") << getpid();
  std::ofstream(output.parent_path() / "stalled").close();
  while (true) pause();
}

std::shared_ptr<int> Setup() {
  StallIf("setup");
  return {nullptr, [](int*) { StallIf("exit"); }};
}

std::vector<tine::Tensor> Copy(std::shared_ptr<int>& /*state*/,
                               std::vector<tine::Tensor> inputs) {
  if (inputs[0].values<const int>()->front() == 5) StallIf("batch");
  return inputs;
}

}  // namespace

int main(int argc, char** argv) {
  if (std::string_view(argv[argc - 1]) == "--own_handler") {
    std::signal(SIGTERM, [](int) { _exit(7); });
  }
  tine::ParseBatchFlags(argc, argv, "A job for tests.");
  tine::Init(argc, argv);
  StallIf("main");
  tine::BatchOptions options = tine::BatchOptionsFromFlags();
  options.model_files = {absl::GetFlag(FLAGS_model)};
  options.on_progress = [](const tine::BatchProgress&) { StallIf("callback"); };
  return tine::PrintBatchReport(
      tine::RunBatchJob(tine::ContextFromFlags(), options, &Copy, &Setup));
}
