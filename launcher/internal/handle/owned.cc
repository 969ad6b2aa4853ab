#include "tine/launcher/internal/handle/owned.h"

#include <vector>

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

absl::Status InertHandleError() {
  return absl::FailedPreconditionError(
      "This handle was moved from, or was inherited by fork. Only the process "
      "that made it can use it");
}

}  // namespace tine::internal
