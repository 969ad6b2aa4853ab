// Reads a message's body, in whichever form EncodeMessage gave it.

#ifndef TINE_SERIALIZATION_INTERNAL_BODY_READER_H_
#define TINE_SERIALIZATION_INTERNAL_BODY_READER_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "tine/serialization/internal/coder.h"
#include "tine/serialization/internal/flat_coder.h"
#include "tine/serialization/internal/message.h"
#include "tine/serialization/internal/message_decoder.h"

namespace tine::internal {

// Stands for a long body, which is in the message's last attachment.
inline constexpr std::string_view kBodyIsAttached = "\xfe";

class BodyReader {
 public:
  // `message` must outlive the reader.
  explicit BodyReader(const Message& message);

  // For reading the start of the value, where that runs no hook.
  Decoder& decoder();
  // Runs `read` for the rest, and turns what a hook throws into the status.
  absl::Status Run(ValueReader read);

 private:
  // A copy of an attached body, so that its sender cannot change it as it is
  // read.
  std::string copy_;
  // One of these is set.
  std::optional<FlatDecoder> flat_;
  std::optional<MessageDecoder> full_;
};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_BODY_READER_H_
