#include "tine/launcher/pool/map.h"

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/launcher/pool/internal/parent/map/map_state.h"

namespace tine::internal {

absl::Status RunIfMemoryAllows(absl::FunctionRef<void()> run) {
  return CatchOutOfMemory(run);
}

bool MapCursor::Advance(size_t& index) {
  if (state_) return state_->Advance(index);
  index = 0;
  return !std::exchange(gave_failure_, true);
}

absl::Status MapCursor::Read(const ValueReader* read) {
  if (!state_) return failure_.ok() ? InertHandleError() : failure_;
  return state_->ReadCurrent(read);
}

}  // namespace tine::internal
