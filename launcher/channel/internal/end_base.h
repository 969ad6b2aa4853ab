// What a channel's sending and receiving ends have in common.

#ifndef TINE_LAUNCHER_CHANNEL_INTERNAL_END_BASE_H_
#define TINE_LAUNCHER_CHANNEL_INTERNAL_END_BASE_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/channel/internal/ends.h"
#include "tine/launcher/channel/internal/process_mark.h"
#include "tine/launcher/channel/internal/shared_state.h"
#include "tine/launcher/internal/transport/spinner.h"

namespace tine::internal {

// The copies of an end in one process share one.
class EndBase {
 public:
  EndBase(EndParts parts, std::shared_ptr<const Mapping> mapping);
  EndBase(const EndBase&) = delete;
  EndBase& operator=(const EndBase&) = delete;
  ~EndBase();

  const EndParts& parts() const { return parts_; }
  int socket() const { return parts_.socket->get(); }
  SharedState& shared() const {
    return *reinterpret_cast<SharedState*>(mapping_->data());
  }

 protected:
  const uint64_t process_name_ = OwnProcessName();
  Spinner spinner_;

 private:
  EndParts parts_;
  std::shared_ptr<const Mapping> mapping_;
};

absl::StatusOr<std::shared_ptr<const Mapping>> MapSharedState(
    const DescriptorPtr& file);

// An error if `end` is null, or was inherited by fork.
absl::Status CheckUsable(const EndBase* end);

// A hook's error must not pass for the channel's own state: a reader would take
// a lost message for the end of the stream, or for none at all.
absl::Status AsMessageError(const absl::Status& status);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_CHANNEL_INTERNAL_END_BASE_H_
