// Feeds a training loop from worker processes, and says how fast. The images
// are made up, so that the rate is the loader's own. See docs/loader.md.
//
//   tools/bazel run //examples:data_loader -- --workers=2

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <random>
#include <tuple>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tine/tine.h"

ABSL_FLAG(tine::StartMethod, start_method, tine::DefaultStartMethod(),
          "fork, spawn or forkserver");
ABSL_FLAG(int, workers, 2,
          "Worker processes. With 0, the loop loads by itself");
ABSL_FLAG(size_t, images, 4096, "Images in the dataset");
ABSL_FLAG(int, epochs, 3, "Passes over the dataset");
ABSL_FLAG(uint64_t, seed, 0, "Decides the order and the random draws");

namespace {

struct Example {
  tine::Tensor image;  // float32[3, 224, 224]; in a batch, [32, 3, 224, 224].
  tine::Tensor label;  // int64[]; in a batch, [32].
  static constexpr auto kTineFields =
      std::tuple(&Example::image, &Example::label);
};

struct Images {
  size_t size() const { return count; }

  absl::StatusOr<Example> Get(size_t index,
                              const tine::SampleInfo& info) const {
    TINE_ASSIGN_OR_RETURN(auto image, tine::Tensor::Empty({3, 224, 224}));
    std::mt19937_64 random(info.seed);
    const auto brightness = static_cast<float>(random() % 256);
    std::ranges::fill(*image.values<float>(), brightness);

    const auto digit = static_cast<int64_t>(index % 10);
    TINE_ASSIGN_OR_RETURN(auto label,
                          tine::Tensor::FromValues<int64_t>({}, {digit}));
    return Example{image, label};
  }

  size_t count = 0;
  static constexpr auto kTineFields = std::tuple(&Images::count);
};

// Stands for a model. Its checksum depends on the order and on every draw.
struct Trainer {
  void Step(const Example& batch) {
    const auto pixels = *batch.image.values<const float>();
    const auto labels = *batch.label.values<const int64_t>();
    for (size_t row = 0; row < labels.size(); ++row) {
      const float corner = pixels[row * (pixels.size() / labels.size())];
      checksum = checksum * 31 + static_cast<uint32_t>(corner) +
                 static_cast<uint32_t>(labels[row]);
    }
    images += static_cast<int64_t>(labels.size());
    pinned = batch.image.is_pinned();
  }

  void Report(int epoch) const {
    const double seconds = absl::ToDoubleSeconds(absl::Now() - started);
    absl::PrintF("epoch %d: %d images, checksum %08x, %s, %.0f images/s\n",
                 epoch, images, checksum, pinned ? "pinned" : "not pinned",
                 static_cast<double>(images) / seconds);
  }

  absl::Time started = absl::Now();
  int64_t images = 0;
  uint32_t checksum = 0;
  bool pinned = false;
};

absl::Status Train(const tine::Context& context, int epochs) {
  TINE_ASSIGN_OR_RETURN(
      auto loader, tine::LaunchLoader(context,
                                      {.workers = absl::GetFlag(FLAGS_workers),
                                       .batch_size = 32,
                                       .pin_memory = true,
                                       .shuffle = true,
                                       .seed = absl::GetFlag(FLAGS_seed)},
                                      Images{absl::GetFlag(FLAGS_images)}));
  for (int epoch = 0; epoch < epochs; ++epoch) {
    Trainer trainer;
    for (absl::StatusOr<Example>& batch : loader.Epoch(epoch)) {
      if (!batch.ok()) return batch.status();
      trainer.Step(*batch);
    }
    trainer.Report(epoch);
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("Feeds a training loop from worker processes");
  absl::ParseCommandLine(argc, argv);
  tine::Init(argc, argv);
  const absl::Status status =
      Train({.start_method = absl::GetFlag(FLAGS_start_method)},
            absl::GetFlag(FLAGS_epochs));
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
