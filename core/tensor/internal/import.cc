#include "tine/core/tensor/internal/import.h"

#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/memory/internal/lease_import.h"
#include "tine/core/memory/internal/mapped_storage.h"

namespace tine::internal {

bool OpensOnArrival(const Handle& handle) {
  return handle.kind != HandleKind::kCuda &&
         handle.kind != HandleKind::kDescriptor &&
         handle.kind != HandleKind::kKept;
}

absl::StatusOr<StoragePtr> ImportStorage(const Handle& handle) {
  if (handle.kind == HandleKind::kCuda) return ImportGpuStorage(handle);
  if (!OpensOnArrival(handle) || handle.descriptors.size() != 1) {
    return absl::DataLossError("A message holds a malformed memory handle");
  }
  if (handle.kind == HandleKind::kLeased) return ImportLease(handle);
  return MapStorage(handle.kind, handle.descriptors[0]);
}

}  // namespace tine::internal
