#include "tine/serialization/internal/body_reader.h"

namespace tine::internal {

BodyReader::BodyReader(const Message& message) {
  if (IsFlat(message.body)) {
    flat_.emplace(message.body);
  } else if (message.body == kBodyIsAttached && !message.attachments.empty() &&
             message.attachments.back().storage) {
    const Storage& body = *message.attachments.back().storage;
    copy_.assign(reinterpret_cast<const char*>(body.data()), body.size());
    full_.emplace(message, copy_);
  } else {
    full_.emplace(message, message.body);
  }
}

Decoder& BodyReader::decoder() {
  if (flat_) return *flat_;
  return full_.value();
}

absl::Status BodyReader::Run(ValueReader read) {
  return flat_ ? flat_->Run(read) : full_.value().Run(read);
}

}  // namespace tine::internal
