// Stacks samples of any sendable type into a batch. Stacker is an Encoder, so
// writing a sample to it visits each of the sample's tensors, which it copies
// into their rows at once, while they are in the CPU's cache.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_STACKER_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_STACKER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

class Stacker final : private Encoder {
 public:
  // Allocates `capacity` rows however many samples come, so that a short batch
  // reuses the buffers of the full ones.
  explicit Stacker(int64_t capacity) : capacity_(capacity) {}

  // Adds the sample that `write` encodes; errors name it by the number
  // `sample`. After an error, every later call fails too.
  absl::Status Add(uint64_t sample, ValueWriter write);

  // Writes the samples, of which there must be at least one, as one value of
  // their type with its tensors stacked.
  void WriteBatch(Encoder& out);

  // The size of all the stacked tensors, at full capacity.
  size_t bytes() const { return bytes_; }

 private:
  enum class Kind : uint8_t {
    kBool,
    kSigned,
    kUnsigned,
    kReal,
    kBytes,
    kTensor,
    kList,
    kEndOfList
  };

  // One number, string, tensor or list boundary, as the first sample wrote it.
  struct Part {
    Kind kind;
    uint64_t bits = 0;
    std::string bytes = {};
    Tensor rows = {};
  };

  void WriteBool(bool value) override;
  void WriteSigned(int64_t value) override;
  void WriteUnsigned(uint64_t value) override;
  void WriteReal(double value) override;
  void WriteBytes(const void* data, size_t size) override;
  void WriteTensor(const Tensor& tensor) override;
  void WriteDescriptor(std::shared_ptr<Descriptor> descriptor) override;
  void BeginList(size_t count) override;
  void EndList() override;

  // Records a part of the first sample, or checks a later sample's part against
  // that record. Returns null after a failure.
  Part* Match(Kind kind, uint64_t bits = 0, std::string_view bytes = {});
  absl::Status Allocate(Part& part, const Tensor& first);
  void Refuse(std::string_view problem);

  int64_t capacity_;
  int64_t rows_ = 0;
  size_t bytes_ = 0;
  std::vector<Part> parts_;
  size_t next_part_ = 0;
  // The position in the sample, for errors: how many values have been begun in
  // each open list.
  std::vector<size_t> path_;
  uint64_t first_sample_ = 0;
  uint64_t sample_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_STACKER_H_
