// A loader that decodes and resizes the JPEG files in a folder, with the code
// of classify_images. A program of its own, since its libraries would slow the
// launches that //tests/bench:jobs times.
//
//   jpeg_jobs FOLDER [benchmark flags]

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <tuple>
#include <vector>

#include "tine/examples/jobs/classify_images/picture.h"
#include "tine/examples/jobs/classify_images/preprocess.h"
#include "tine/tests/bench/job.h"
#include "tine/tine.h"

namespace tine::bench {
namespace {

const char* folder = nullptr;

struct Photos {
  size_t size() const { return paths.size(); }

  // Channels first, as the peer gives them.
  Tensor Get(size_t index) const {
    const vision::Picture picture = vision::ReadPicture(paths[index]).value();
    return vision::Preprocess(picture, {}).value().Permute({2, 0, 1}).value();
  }

  std::vector<std::filesystem::path> paths;
  static constexpr auto kTineFields = std::tuple(&Photos::paths);
};

void LoadJpeg(benchmark::State& state) {
  Photos photos{{std::filesystem::directory_iterator(folder), {}}};
  std::ranges::sort(photos.paths);
  auto loader =
      LaunchLoader({}, {.workers = kWorkers, .batch_size = 32}, photos).value();
  // The mean of the first red value of every photo.
  const auto checksum = [&] {
    double sum = 0;
    for (auto& batch : loader.Epoch(0)) {
      const auto values = batch.value().values<const float>().value();
      const size_t step = values.size() / batch->shape()[0];
      for (size_t i = 0; i < values.size(); i += step) sum += values[i];
    }
    return sum / static_cast<double>(photos.size());
  };
  const double first = checksum();
  for (auto _ : state) Check(checksum() == first, "load");
  state.counters["checksum"] = first;
}
TINE_JOB("tine/jpeg_loader", LoadJpeg)->Iterations(1);

}  // namespace
}  // namespace tine::bench

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  benchmark::Initialize(&argc, argv);
  tine::bench::Check(argc == 2, "give a folder of JPEG files");
  tine::bench::folder = argv[1];
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
