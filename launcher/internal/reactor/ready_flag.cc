#include "tine/launcher/internal/reactor/ready_flag.h"

#include <sys/eventfd.h>

#include <new>
#include <utility>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/internal/transport/socket_io.h"

namespace tine::internal {

void ReadyFlag::Set(bool ready) {
  Reactor::AssertHeld();
  if (std::exchange(ready_, ready) == ready || counter_ == nullptr) return;
  eventfd_t ignored;
  ready ? eventfd_write(counter_->get(), 1)
        : eventfd_read(counter_->get(), &ignored);
}

absl::StatusOr<int> ReadyFlag::PollableFd() try {
  Reactor::AssertHeld();
  if (counter_ == nullptr) {
    TINE_RETURN_IF_ERROR(Reactor::Get().StartBackgroundThread());
    TINE_ASSIGN_OR_RETURN(counter_, MakeEventFd(ready_));
  }
  return counter_->get();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal
