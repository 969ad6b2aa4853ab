// A worker's traffic with its pool: by the mailbox where it can be, and
// otherwise by the socket.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_CHILD_POOL_LINK_H_
#define TINE_LAUNCHER_POOL_INTERNAL_CHILD_POOL_LINK_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/launcher/internal/transport/packet.h"
#include "tine/launcher/internal/transport/spinner.h"
#include "tine/launcher/pool/internal/mailbox.h"
#include "tine/launcher/process/internal/child/parent_link.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

class PoolLink {
 public:
  explicit PoolLink(Mailbox& mailbox) : mailbox_(mailbox) {
    mailbox_.SetAsleep(false);
  }

  // Blocks until a frame arrives; gives nothing if the mailbox is damaged. At
  // the end of each packet it first has the pool learn of the posted results.
  std::optional<Frame> Receive();

  // Leaves a result or an error in the mailbox. Returns false if it must go by
  // the socket.
  bool Post(uint64_t sequence, const absl::StatusOr<Message>& outcome);
  bool Post(const Mailbox::PostedResult& result) {
    const bool posted = mailbox_.Post(result);
    has_unannounced_results_ |= posted;
    return posted;
  }

 private:
  void Announce();
  // Returns whether the socket is what ended the sleep.
  bool Sleep();

  Mailbox& mailbox_;
  ParentLink& parent_ = ParentLink::Get();
  // The frames of the last packet from the ring.
  std::vector<Frame> frames_;
  size_t next_ = 0;
  bool has_unannounced_results_ = false;
  Spinner for_packet_;
  // Short, since it holds up the results if the pool is not looking for them.
  Spinner for_collection_{std::chrono::microseconds(20)};
  // Long enough for a map's caller to use one run's results and make the next.
  Spinner for_watcher_{std::chrono::microseconds(200)};
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_CHILD_POOL_LINK_H_
