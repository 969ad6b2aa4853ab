// The Encoder that builds Cap'n Proto values and collects their attachments.

#ifndef TINE_SERIALIZATION_INTERNAL_MESSAGE_ENCODER_H_
#define TINE_SERIALIZATION_INTERNAL_MESSAGE_ENCODER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/serialization/internal/coder.h"
#include "tine/serialization/internal/message.h"
#include "tine/serialization/internal/size_counter.h"
#include "tine/serialization/value.capnp.h"

namespace tine::internal {

class MessageEncoder final : public Encoder {
 public:
  // Writes the value to `root`, and adds the memory and descriptors that it
  // refers to to `message`.
  MessageEncoder(Destination destination, schema::Value::Builder root,
                 Message& message)
      : destination_(destination), root_(root), message_(message) {}

  // Runs `write`, then copies the large private tensors.
  absl::Status Run(ValueWriter write);

  // Makes an attachment of `size` bytes, which `fill` writes, in the kind of
  // memory that suits the destination.
  absl::StatusOr<Attachment> MakeAttachment(
      size_t size, absl::FunctionRef<absl::Status(std::byte*)> fill) const;

  void WriteBool(bool value) override;
  void WriteSigned(int64_t value) override;
  void WriteUnsigned(uint64_t value) override;
  void WriteReal(double value) override;
  void WriteBytes(const void* data, size_t size) override;
  void WriteTensor(const Tensor& tensor) override;
  void WriteDescriptor(DescriptorPtr descriptor) override;
  void BeginList(size_t count) override;
  void EndList() override;

 private:
  struct OpenList {
    capnp::List<schema::Value>::Builder values;
    unsigned next = 0;
  };
  struct PendingCopy {
    Tensor source;
    size_t offset;
  };

  schema::Value::Builder Next();
  // Takes what `size_` said of a string, list or tensor that is about to be
  // allocated. Past a limit, fails the encoder and returns false.
  bool Admit(absl::Status counted);

  absl::Status PlaceTensor(const Tensor& tensor, schema::Tensor::Builder out);
  absl::Status AttachStorage(const Tensor& tensor, schema::Tensor::Builder out);
  absl::Status CopyElements(const Tensor& tensor, schema::Tensor::Builder out);
  bool CanHandOver(const Tensor& tensor) const;
  void ProtectFromReader(Handle& handle) const;
  bool CanInherit(const Tensor& tensor);
  absl::Status FillBulk();

  Destination destination_;
  schema::Value::Builder root_;
  Message& message_;
  absl::InlinedVector<OpenList, 4> lists_;
  SizeCounter size_;
  // What Run was given, until the value has been measured.
  std::optional<ValueWriter> write_;
  size_t inline_tensor_bytes_ = 0;
  // The storages that the message has already, each with its attachment's index
  // if it has one.
  std::map<const Storage*, uint32_t> placed_;
  // The index of the "bulk" attachment, which holds all large private tensors.
  std::optional<uint32_t> bulk_index_;
  size_t bulk_size_ = 0;
  std::vector<PendingCopy> pending_;
};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_MESSAGE_ENCODER_H_
