#include "tine/serialization/internal/size_counter.h"

#include <cstdint>
#include <memory>

#include "absl/strings/str_cat.h"
#include "tine/serialization/codec.h"
#include "tine/serialization/internal/compact_layout.h"

namespace tine::internal {
namespace {

constexpr size_t kBytesPerValue = 24;

class MeasuringEncoder final : public Encoder {
 public:
  explicit MeasuringEncoder(bool stored) : stored_(stored) {}

  bool runs_hooks() const override { return false; }
  void WriteBool(bool /*value*/) override {}
  void WriteSigned(int64_t /*value*/) override {}
  void WriteUnsigned(uint64_t /*value*/) override {}
  void WriteReal(double /*value*/) override {}
  void WriteDescriptor(std::shared_ptr<Descriptor> /*descriptor*/) override {}
  void WriteBytes(const void* /*data*/, size_t size) override {
    if (ok()) Fail(size_.AddBytes(size));
  }
  void WriteTensor(const Tensor& tensor) override {
    if (ok()) Fail(size_.AddTensor(tensor));
    if (ok() && stored_ && tensor.size() > 0) {
      Fail(size_.AddBytes(Compact(tensor).distinct.nbytes()));
    }
  }
  void BeginList(size_t count) override {
    if (ok()) Fail(size_.AddList(count, depth_++));
  }
  void EndList() override { --depth_; }

 private:
  bool stored_;
  SizeCounter size_;
  size_t depth_ = 0;
};

}  // namespace

absl::Status SizeCounter::AddBytes(size_t bytes) {
  if (bytes > kMaxStringBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "A string, vector or stored tensor of ", bytes,
        " bytes is past the limit of 512 MiB. Split it; or send it as a "
        "Tensor, and store that with WriteSafetensors"));
  }
  total_ += bytes;
  if (total_ <= kMaxMessageBytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "A message is past the limit of 2 GiB. Split it, or put its large parts "
      "in tensors");
}

absl::Status SizeCounter::AddList(size_t count, size_t depth) {
  if (depth >= kMaxNesting) {
    return absl::ResourceExhaustedError(
        absl::StrCat("A value is nested past the limit of ", kMaxNesting,
                     " levels. Flatten it in a state hook"));
  }
  if (count > kMaxStringBytes / kBytesPerValue) {
    return absl::ResourceExhaustedError(
        absl::StrCat("A container of ", count, " values is past the limit of ",
                     kMaxStringBytes / kBytesPerValue,
                     ". Split it, or use a vector of numbers or a Tensor"));
  }
  return AddBytes(count * kBytesPerValue);
}

absl::Status SizeCounter::AddTensor(const Tensor& tensor) {
  return AddBytes(64 + 2 * sizeof(int64_t) * tensor.rank());
}

absl::Status CheckSize(ValueWriter write, bool stored) {
  MeasuringEncoder encoder(stored);
  write(encoder);
  return encoder.status();
}

}  // namespace tine::internal
