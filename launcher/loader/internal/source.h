// A dataset with its type erased. This is the only loader code that is compiled
// for each type of dataset.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_SOURCE_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_SOURCE_H_

#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/loader/options.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {

// Holds the dataset, its open stream, and the samples loaded since Clear.
class Source {
 public:
  // A function that decodes what WriteDataset wrote. It returns null if the
  // decoder fails.
  using Reader = std::unique_ptr<Source> (*)(Decoder& decoder);

  virtual ~Source() = default;

  virtual void WriteDataset(Encoder& encoder) const = 0;
  virtual Reader reader() const = 0;

  // The number of samples; nothing for a streaming dataset.
  virtual std::optional<size_t> size() const = 0;
  virtual bool has_collate() const = 0;

  virtual absl::Status OpenStream(const StreamShard& shard) = 0;
  virtual void CloseStream() = 0;

  // Loads one more sample. A streaming dataset ignores the arguments, and gives
  // false at its end.
  virtual absl::StatusOr<bool> Load(size_t index, const SampleInfo& info) = 0;
  virtual void WriteLastSample(Encoder& encoder) const = 0;
  virtual void WriteCollated(Encoder& encoder) = 0;
  virtual void Clear() = 0;
};

template <typename T>
using Unwrapped = typename WithoutStatusOr<std::remove_cvref_t<T>>::type;

template <typename D>
concept TakesSampleInfo =
    requires(const D& dataset, size_t index, const SampleInfo& info) {
      dataset.Get(index, info);
    };

template <typename D>
concept IndexedDataset = requires(const D& dataset) {
  { dataset.size() } -> std::convertible_to<size_t>;
} && (TakesSampleInfo<D> || requires(const D& dataset, size_t index) {
                           dataset.Get(index);
                         });

template <typename D>
using StreamOf = Unwrapped<decltype(std::declval<const D&>().Open(
    std::declval<const StreamShard&>()))>;

template <typename D>
concept StreamingDataset =
    !IndexedDataset<D> && requires(StreamOf<D>& stream) { stream.Next(); };

template <IndexedDataset D>
auto GetSample(const D& dataset, size_t index, const SampleInfo& info) {
  if constexpr (TakesSampleInfo<D>) {
    return dataset.Get(index, info);
  } else {
    return dataset.Get(index);
  }
}

template <typename D>
struct DatasetTypes {
  static_assert(IndexedDataset<D>,
                "A dataset needs `size_t size() const` and "
                "`absl::StatusOr<Sample> Get(size_t) const`; or, to stream, "
                "`Stream Open(const tine::StreamShard&) const`, where Stream "
                "has `absl::StatusOr<std::optional<Sample>> Next()`");
  using Stream = std::nullptr_t;
  using Sample =
      Unwrapped<decltype(GetSample(std::declval<const D&>(), 0, {}))>;
};

template <StreamingDataset D>
struct DatasetTypes<D> {
  using Stream = StreamOf<D>;
  using Sample =
      typename Unwrapped<decltype(std::declval<Stream&>().Next())>::value_type;
};

template <typename D>
using SampleOf = typename DatasetTypes<D>::Sample;

template <typename D>
concept Collates =
    requires(const D& dataset, std::vector<SampleOf<D>> samples) {
      dataset.Collate(std::move(samples));
    };

template <typename D>
struct BatchType : std::type_identity<SampleOf<D>> {
  static_assert(
      !requires { &D::Collate; },
      "Declare it as `absl::StatusOr<Batch> "
      "Collate(std::vector<Sample>) const`, or static");
};

template <Collates D>
struct BatchType<D> {
  using type = Unwrapped<decltype(std::declval<const D&>().Collate(
      std::vector<SampleOf<D>>()))>;
};

template <typename D>
using BatchOf = typename BatchType<D>::type;

template <typename D>
class DatasetSource final : public Source {
 public:
  explicit DatasetSource(D dataset) : dataset_(std::move(dataset)) {}

  void WriteDataset(Encoder& encoder) const override {
    Encode(encoder, dataset_);
  }
  Reader reader() const override { return &Read; }

  std::optional<size_t> size() const override {
    if constexpr (IndexedDataset<D>) return dataset_.size();
    return std::nullopt;
  }
  bool has_collate() const override { return Collates<D>; }

  absl::Status OpenStream(const StreamShard& shard) override {
    if constexpr (StreamingDataset<D>) {
      absl::StatusOr<Stream> stream = dataset_.Open(shard);
      if (!stream.ok()) return stream.status();
      stream_.emplace(*std::move(stream));
    }
    return absl::OkStatus();
  }
  void CloseStream() override { stream_.reset(); }

  absl::StatusOr<bool> Load(size_t index, const SampleInfo& info) override {
    if constexpr (IndexedDataset<D>) {
      absl::StatusOr<Sample> sample = GetSample(dataset_, index, info);
      if (!sample.ok()) return sample.status();
      samples_.push_back(*std::move(sample));
    } else {
      absl::StatusOr<std::optional<Sample>> sample = stream_.value().Next();
      if (!sample.ok()) return sample.status();
      if (!sample->has_value()) return false;
      samples_.push_back(std::move(sample->value()));
    }
    return true;
  }

  void WriteLastSample(Encoder& encoder) const override {
    Encode<Sample>(encoder, samples_.back());
  }

  void WriteCollated(Encoder& encoder) override {
    if constexpr (Collates<D>) {
      const absl::StatusOr<BatchOf<D>> batch =
          dataset_.Collate(std::move(samples_));
      Clear();
      batch.ok() ? Encode(encoder, *batch) : encoder.Fail(batch.status());
    }
  }

  void Clear() override { samples_.clear(); }

 private:
  using Sample = SampleOf<D>;
  using Stream = typename DatasetTypes<D>::Stream;

  static std::unique_ptr<Source> Read(Decoder& decoder) {
    std::optional<D> dataset = Decode<D>(decoder);
    if (!dataset || !decoder.ok()) return nullptr;
    return std::make_unique<DatasetSource>(*std::move(dataset));
  }

  const D dataset_;
  std::optional<Stream> stream_;
  std::vector<Sample> samples_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_SOURCE_H_
