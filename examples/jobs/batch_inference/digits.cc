#include "tine/examples/jobs/batch_inference/digits.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tine/examples/digits/digits.h"
#include "tine/tine.h"

namespace batch_inference {
namespace {

// Counts the results that are there, which for one shard is not all of them.
void PrintAccuracy(const std::filesystem::path& folder) {
  std::istringstream labels{std::string(digits::LabelText())};
  int correct = 0;
  int total = 0;
  std::string name;
  for (int label = 0; labels >> name >> label;) {
    const absl::StatusOr<tine::Tensor> result =
        tine::ReadNpy(folder / (name + ".npy"));
    if (!result.ok()) continue;
    const auto scores =
        result->ToVector<float>().value_or(std::vector<float>());
    ++total;
    if (std::ranges::max_element(scores) - scores.begin() == label) ++correct;
  }
  if (total == 0) return;
  absl::PrintF("Accuracy: %d/%d (%.2f%%)\n", correct, total,
               100.0 * correct / total);
}

}  // namespace

absl::StatusOr<tine::BatchReport> ClassifyDigits(tine::BatchOptions options,
                                                 Job job) {
  TINE_ASSIGN_OR_RETURN(tine::TensorFile samples,
                        tine::ParseSafetensors(digits::SampleBytes()));
  options.input_tensors = std::move(samples.tensors);

  const bool temporary = options.output.empty();
  if (temporary) {
    const char* parent = std::getenv("TMPDIR");
    std::string folder = absl::StrCat(parent && *parent ? parent : "/tmp",
                                      "/tine-digits-XXXXXX");
    if (mkdtemp(folder.data()) == nullptr) {
      const int error = errno;
      return absl::ErrnoToStatus(error, "Cannot create " + folder);
    }
    options.output = folder;
  }
  absl::StatusOr<tine::BatchReport> report = job(options);
  if (report.ok()) PrintAccuracy(options.output);
  std::error_code ignored;
  if (temporary) std::filesystem::remove_all(options.output, ignored);
  return report;
}

}  // namespace batch_inference
