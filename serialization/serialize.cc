#include "tine/serialization/serialize.h"

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

absl::StatusOr<std::string> SerializeValue(TypeDescriber type,
                                           ValueWriter write) {
  return CatchOutOfMemory([&] {
    TypeSignature signature;
    type(signature);
    return EncodeEnvelope(signature.text(), write);
  });
}

absl::Status DeserializeValue(std::string_view bytes, TypeDescriber type,
                              ValueReader read) {
  return CatchOutOfMemory([&] {
    TypeSignature signature;
    type(signature);
    return DecodeEnvelope(bytes, signature.text(), read);
  });
}

}  // namespace tine::internal
