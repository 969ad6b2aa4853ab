// Turns a Handle from another process into a Storage, whatever its kind.

#ifndef TINE_CORE_TENSOR_INTERNAL_IMPORT_H_
#define TINE_CORE_TENSOR_INTERNAL_IMPORT_H_

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"

namespace tine::internal {

// Whether opening `handle` is cheap and starts nothing, so that it can be done
// as soon as a message arrives, to free its descriptors.
bool OpensOnArrival(const Handle& handle);

// Checks `handle`, and maps the memory that it refers to. For GPU memory, this
// starts CUDA and waits for the work that the sender had queued.
absl::StatusOr<StoragePtr> ImportStorage(const Handle& handle);

}  // namespace tine::internal

#endif  // TINE_CORE_TENSOR_INTERNAL_IMPORT_H_
