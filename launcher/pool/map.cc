#include "tine/launcher/pool/map.h"

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/launcher/pool/internal/parent/map/map_state.h"

namespace tine::internal {

absl::Status RunIfMemoryAllows(absl::FunctionRef<void()> run) {
  return CatchOutOfMemory(run);
}

std::optional<size_t> MapCursor::Advance() {
  if (state_) return state_->Advance();
  if (std::exchange(gave_failure_, true)) return std::nullopt;
  return 0;
}

absl::Status MapCursor::Read(const ValueReader* read) {
  if (!state_) return failure_.ok() ? InertHandleError() : failure_;
  return HeldResult::Decode(state_->TakeCurrent(), read);
}

}  // namespace tine::internal
