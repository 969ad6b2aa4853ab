#include "tine/launcher/pool/map.h"

#include "tine/launcher/pool/internal/parent/map/map_state.h"

namespace tine::internal {

std::optional<size_t> MapCursor::Advance() {
  if (state_) return state_->Advance();
  if (std::exchange(said_inert_, true)) return std::nullopt;
  return 0;
}

absl::Status MapCursor::Read(const ValueReader* read) {
  if (!state_) return InertHandleError();
  return HeldResult::Decode(state_->TakeCurrent(), read);
}

}  // namespace tine::internal
