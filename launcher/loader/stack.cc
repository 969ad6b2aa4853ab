#include "tine/launcher/loader/stack.h"

#include <cstdint>

#include "tine/core/os/internal/status.h"
#include "tine/launcher/loader/internal/stacker.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

absl::Status StackValues(size_t count,
                         absl::FunctionRef<void(size_t, Encoder&)> write,
                         ValueReader read) try {
  if (count == 0) {
    return absl::InvalidArgumentError("Stack needs at least one sample");
  }
  Stacker stacker(static_cast<int64_t>(count));
  for (size_t row = 0; row < count; ++row) {
    TINE_RETURN_IF_ERROR(
        stacker.Add(row, [&](Encoder& in) { write(row, in); }));
  }
  TINE_ASSIGN_OR_RETURN(
      const Message batch,
      EncodeMessage(Destination::kThisProcess,
                    [&](Encoder& out) { stacker.WriteBatch(out); }));
  return DecodeMessage(batch, read);
} catch (...) {
  // From a sample's hook, or a failed allocation.
  return CurrentExceptionStatus();
}

}  // namespace tine::internal
