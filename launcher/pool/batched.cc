#include "tine/launcher/pool/batched.h"

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/launcher/pool/internal/parent/map/map_state.h"
#include "tine/launcher/pool/internal/submitter.h"

namespace tine::internal {

FutureHandle BatchedHandle::Submit(const TaskOptions& options,
                                   ValueWriter item) const {
  return Submitter(pool_.get(), batcher_.shared())
      .Submit(options, {nullptr, 0, item});
}

absl::StatusOr<FutureHandle> BatchedHandle::TrySubmit(
    const TaskOptions& options, ValueWriter item) const {
  return Submitter(pool_.get(), batcher_.shared())
      .TrySubmit(options, {nullptr, 0, item});
}

MapCursor BatchedHandle::StartMap(MapOptions options, bool ordered,
                                  MapSourceMaker make_source) const {
  if (!pool_) return MapCursor(InertHandleError());
  return MapCursor(
      CatchOutOfMemory([&]() -> absl::StatusOr<std::shared_ptr<MapState>> {
        return std::make_shared<MapState>(pool_.shared(), batcher_.shared(),
                                          std::move(options), ordered,
                                          make_source());
      }));
}

}  // namespace tine::internal
