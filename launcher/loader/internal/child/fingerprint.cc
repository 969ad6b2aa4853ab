#include "tine/launcher/loader/internal/child/fingerprint.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>

#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/loader/internal/sampler.h"
#include "tine/serialization/codec.h"

namespace tine::internal {
namespace {

class Summer final : public Encoder {
 public:
  uint64_t sum() const { return sum_; }

  void WriteBool(bool value) override { WriteUnsigned(value ? 1 : 0); }
  void WriteSigned(int64_t value) override {
    WriteUnsigned(static_cast<uint64_t>(value));
  }
  void WriteUnsigned(uint64_t value) override { sum_ += Mix(value, 0); }
  void WriteReal(double value) override {
    WriteUnsigned(std::bit_cast<uint64_t>(value));
  }

  // Reads up to 128 words, spread over the whole.
  void WriteBytes(const void* data, size_t size) override {
    constexpr size_t kWord = sizeof(uint64_t);
    uint64_t hash = size;
    for (size_t at = 0; at < size; at += std::max(kWord, size / 128)) {
      uint64_t word = 0;
      std::memcpy(&word, static_cast<const std::byte*>(data) + at,
                  std::min(kWord, size - at));
      hash = Mix(hash, word);
    }
    WriteUnsigned(hash);
  }

  void WriteTensor(const Tensor& tensor) override {
    WriteSigned(tensor.size());
    if (!tensor.device().is_cpu() || tensor.size() == 0) return;
    WriteBytes(tensor.raw_data(), tensor.is_contiguous()
                                      ? tensor.nbytes()
                                      : DTypeSize(tensor.dtype()));
  }

  void WriteDescriptor(std::shared_ptr<Descriptor> /*descriptor*/) override {}

  void BeginList(size_t count) override {
    // Only to end the descent. Whoever encodes the value reports it.
    if (++depth_ > kMaxNesting) Fail(absl::ResourceExhaustedError(""));
    WriteUnsigned(count);
  }
  void EndList() override { --depth_; }

 private:
  uint64_t sum_ = 0;
  int depth_ = 0;
};

}  // namespace

uint64_t Fingerprint(ValueWriter write) {
  Summer summer;
  write(summer);
  return summer.sum();
}

}  // namespace tine::internal
