#include "tine/launcher/internal/handle/owned.h"

#include <new>
#include <vector>

#include "tine/core/os/internal/out_of_memory.h"

namespace tine::internal {
namespace {

struct Abandoned {
  std::vector<std::shared_ptr<void>> states;
};

}  // namespace

void Abandon(std::shared_ptr<void> state) {
  const ForkGuard guard;
  Inherited<Abandoned>(guard).states.push_back(std::move(state));
}

absl::Status InertHandleError() try {
  return absl::FailedPreconditionError(
      "This handle was moved from, or was inherited by fork. Only the process "
      "that made it can use it");
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal
