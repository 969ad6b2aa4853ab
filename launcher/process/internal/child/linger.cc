#include "tine/launcher/process/internal/child/linger.h"

#include <sys/resource.h>

#include "tine/core/cuda/devices.h"
#include "tine/core/cuda/internal/worker.h"
#include "tine/launcher/process/internal/child/parent_link.h"
#include "tine/launcher/process/internal/protocol.h"
#include "tine/serialization/internal/typed_message.h"

namespace tine::internal {

void LingerForBorrowers(int exit_code) {
  if (!HasBorrowers()) return;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const ExitInfo exit = ToExitInfo(0, usage);
  ParentLink::Get().SendOutcome(
      FrameType::kLingering, FrameType::kLingering, 0,
      ToMessage(
          LingerReport(exit_code, exit.cpu_time, exit.peak_memory_bytes)));
  cuda::WaitForBorrowers().IgnoreError();
}

}  // namespace tine::internal
