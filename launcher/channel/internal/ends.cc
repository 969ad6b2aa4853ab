#include "tine/launcher/channel/internal/ends.h"

#include <new>
#include <utility>

#include "tine/core/cuda/internal/standing_leases.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/channel/internal/receiving.h"
#include "tine/launcher/channel/internal/sending.h"

namespace tine::internal {
namespace {

template <typename Handle>
absl::StatusOr<Handle> OpenEnd(EndParts parts) {
  using Side = typename decltype(Handle::end)::element_type;
  if (parts.socket == nullptr) return Handle();
  TINE_ASSIGN_OR_RETURN(auto mapping, MapSharedState(parts.memory));
  return Handle{std::make_shared<Side>(std::move(parts), std::move(mapping))};
}

}  // namespace

absl::Status SendingEnd::Send(ValueWriter write, OptionalTimeout timeout) const
    try {
  TINE_RETURN_IF_ERROR(CheckUsable(end.get()));
  return end->Send(write, Patience(timeout));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<int> SendingEnd::PollableFd() const try {
  TINE_RETURN_IF_ERROR(CheckUsable(end.get()));
  return end->PollableFd();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

EndParts SendingEnd::TineGetState() const {
  return end ? end->parts() : EndParts();
}

absl::StatusOr<SendingEnd> SendingEnd::TineFromState(EndParts parts) {
  return OpenEnd<SendingEnd>(std::move(parts));
}

absl::Status ReceivingEnd::Receive(ValueReader read,
                                   OptionalTimeout timeout) const try {
  TINE_RETURN_IF_ERROR(CheckUsable(end.get()));
  return end->Receive(read, Patience(timeout));
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

absl::StatusOr<int> ReceivingEnd::PollableFd() const try {
  TINE_RETURN_IF_ERROR(CheckUsable(end.get()));
  return end->PollableFd();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

bool ReceivingEnd::is_usable() const { return CheckUsable(end.get()).ok(); }

EndParts ReceivingEnd::TineGetState() const {
  return end ? end->parts() : EndParts();
}

absl::StatusOr<ReceivingEnd> ReceivingEnd::TineFromState(EndParts parts) {
  return OpenEnd<ReceivingEnd>(std::move(parts));
}

absl::StatusOr<ChannelEnds> MakeChannelEnds(int capacity) try {
  TINE_ASSIGN_OR_RETURN(const DescriptorPair pair,
                        Descriptor::MakeSocketPair());
  TINE_ASSIGN_OR_RETURN(const Quota quota,
                        SetQuota(pair[0]->get(), pair[1]->get(), capacity));
  TINE_ASSIGN_OR_RETURN(
      const DescriptorPtr memory,
      CreateReservedFile("tine-channel", sizeof(SharedState)));
  TINE_ASSIGN_OR_RETURN(const auto mapping, MapSharedState(memory));
  NoteChannel(pair[0], pair[1]);
  ChannelEnds ends;
  ends.sending.end =
      std::make_shared<Sending>(EndParts{pair[0], memory, quota}, mapping);
  ends.receiving.end =
      std::make_shared<Receiving>(EndParts{pair[1], memory, quota}, mapping);
  return ends;
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal
