// The Decoder that reads Cap'n Proto values. It checks everything in them,
// since they may come from a damaged file or a faulty process.

#ifndef TINE_SERIALIZATION_INTERNAL_MESSAGE_DECODER_H_
#define TINE_SERIALIZATION_INTERNAL_MESSAGE_DECODER_H_

#include <capnp/serialize.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "tine/serialization/internal/coder.h"
#include "tine/serialization/internal/message.h"
#include "tine/serialization/value.capnp.h"

namespace tine::internal {

class MessageDecoder final : public Decoder {
 public:
  // Reads `body`, which is that of `message`, in place. Both must outlive the
  // decoder.
  MessageDecoder(const Message& message, std::string_view body);
  // Reads a stored value with the signature `type`, in place. `envelope` must
  // be aligned to 8 bytes, and outlive the decoder.
  MessageDecoder(std::string_view envelope, std::string_view type);

  // Runs `read`, and turns what a hook throws into the status.
  absl::Status Run(ValueReader read);

  bool ReadBool() override;
  int64_t ReadSigned() override;
  uint64_t ReadUnsigned() override;
  double ReadReal() override;
  std::string_view ReadBytes() override;
  Tensor ReadTensor() override;
  DescriptorPtr ReadDescriptor() override;
  size_t BeginList() override;
  void EndList() override;

 private:
  struct OpenList {
    capnp::List<schema::Value>::Reader values;
    unsigned next = 0;
  };

  // Calls `read` unless the decoder has failed, and fails the decoder if Cap'n
  // Proto throws.
  template <typename Read>
  auto Guarded(Read read) -> decltype(read());
  // Calls `read` with the next value, if that is of the expected kind.
  template <typename Read>
  auto Take(schema::Value::Which expected, Read read);

  void Open(std::string_view bytes);
  void CheckEnvelope(schema::Envelope::Reader envelope, std::string_view type);
  absl::StatusOr<Tensor> MakeTensor(schema::Tensor::Reader in);
  absl::StatusOr<StoragePtr> OpenAttachment(uint32_t index);

  // Null for an envelope, which refers to nothing outside itself.
  const Message* message_ = nullptr;
  std::optional<capnp::FlatArrayMessageReader> reader_;
  schema::Value::Reader root_;
  absl::InlinedVector<OpenList, 4> lists_;
  std::map<uint32_t, StoragePtr> opened_;
  // How many more bytes of small tensors may be copied out of the attachments.
  // It keeps a message of many views of the same bytes from using unbounded
  // memory.
  size_t copy_budget_ = 0;
};

// What Serialize stores in each Envelope. The magic is "tine" in ASCII.
inline constexpr uint32_t kEnvelopeMagic = 0x656e6974;
inline constexpr uint32_t kEnvelopeVersion = 1;

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_MESSAGE_DECODER_H_
