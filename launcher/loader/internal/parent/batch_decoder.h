// A Decoder that wraps the one of a worker's reply. It adds up the sizes of the
// batch's tensors as they are read, and pins them if the loader asks for that.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_PARENT_BATCH_DECODER_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_PARENT_BATCH_DECODER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

class BatchDecoder final : public Decoder {
 public:
  BatchDecoder(Decoder& message, bool pin) : message_(message), pin_(pin) {}

  size_t tensor_bytes() const { return tensor_bytes_; }

  bool ReadBool() override { return Pass(&Decoder::ReadBool); }
  int64_t ReadSigned() override { return Pass(&Decoder::ReadSigned); }
  uint64_t ReadUnsigned() override { return Pass(&Decoder::ReadUnsigned); }
  double ReadReal() override { return Pass(&Decoder::ReadReal); }
  std::string_view ReadBytes() override { return Pass(&Decoder::ReadBytes); }
  std::shared_ptr<Descriptor> ReadDescriptor() override {
    return Pass(&Decoder::ReadDescriptor);
  }
  size_t BeginList() override { return Pass(&Decoder::BeginList); }
  void EndList() override {
    if (ok()) message_.EndList();
    Fail(message_.status());
  }

  Tensor ReadTensor() override {
    Tensor tensor = Pass(&Decoder::ReadTensor);
    tensor_bytes_ += tensor.nbytes();
    if (!pin_) return tensor;
    absl::StatusOr<Tensor> pinned = tensor.Pin();
    Fail(pinned.status());
    return std::move(pinned).value_or(Tensor());
  }

 private:
  template <typename T>
  T Pass(T (Decoder::*read)()) {
    if (!ok()) return T();
    T value = (message_.*read)();
    Fail(message_.status());
    return value;
  }

  Decoder& message_;
  bool pin_;
  size_t tensor_bytes_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_PARENT_BATCH_DECODER_H_
