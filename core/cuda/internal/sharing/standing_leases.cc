#include "tine/core/cuda/internal/standing_leases.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <string_view>
#include <tuple>
#include <utility>

#include "tine/core/cuda/internal/sharing/borrowing.h"
#include "tine/core/cuda/internal/sharing/gpu_storage.h"
#include "tine/core/cuda/internal/sharing/ledger.h"
#include "tine/core/cuda/internal/sharing/peer.h"
#include "tine/core/cuda/internal/sharing/poller.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

using Form = GpuHandleMetadata::Form;

// A standing lease, with the descriptors that its messages leave out.
struct KeptLease {
  LedgerPtr ledger;
  StandingId id;
  DescriptorPtr opening;
  PeerPtr sender;
  DescriptorPtr memory;  // Null under legacy IPC.
};

// The loan's id, and the lease's serial number.
using LeaseKey = std::pair<uint64_t, uint32_t>;

// How a process came by a channel's receiving end.
enum class Source : uint8_t {
  kMadeHere,
  // It is the first copy that its maker sent.
  kFirstCopy,
  kOther,
};

// The reading side of a socket.
struct Reader {
  bool is_channel = false;
  Source source = Source::kOther;
  // How many packets have carried this end out of this process.
  uint64_t copies = 0;
  bool closed = false;
  std::map<LeaseKey, KeptLease> leases = {};
};

struct Offer {
  std::weak_ptr<const Ledger> ledger;
  StandingId id;
};

struct Socket {
  std::shared_ptr<Reader> reader = std::make_shared<Reader>();
  // For the sending end of a channel that was made here, the other end.
  std::shared_ptr<Reader> own_reader = nullptr;
  // By the ids of the loan and of the sender.
  std::map<std::pair<uint64_t, uint64_t>, Offer> offers = {};
};

// What follows a receiving end's Source in its handle, for each lease. The
// descriptors of each follow the socket's.
struct CarriedLease {
  uint64_t loan;
  uint64_t sender;
  StandingId id;
  uint64_t descriptors;
};

// Each lease holds up to two descriptors, and all together may have an eighth
// of the process's.
size_t MostLeases() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<size_t>(limit.rlim_cur / 16, 256);
}

// A lease from descriptors in the order of GpuDescriptor.
absl::StatusOr<KeptLease> OpenLease(const CarriedLease& terms,
                                    const DescriptorPtr* descriptors) {
  KeptLease lease{.ledger = nullptr,
                  .id = terms.id,
                  .opening = descriptors[GpuDescriptor::kLedger],
                  .sender = nullptr,
                  .memory = terms.descriptors > GpuDescriptor::kMemory
                                ? descriptors[GpuDescriptor::kMemory]
                                : nullptr};
  TINE_ASSIGN_OR_RETURN(lease.ledger, Ledger::Open(terms.loan, *lease.opening));
  TINE_ASSIGN_OR_RETURN(
      lease.sender,
      Peer::Open(terms.sender, descriptors[GpuDescriptor::kSender]));
  return lease;
}

// The lease `opening`, for the loan of a handle in kFull form.
absl::StatusOr<KeptLease> OpenLease(const GpuHandleMetadata& metadata,
                                    std::vector<DescriptorPtr> descriptors,
                                    DescriptorPtr opening) {
  descriptors[GpuDescriptor::kLedger] = std::move(opening);
  return OpenLease(
      {metadata.loan, metadata.sender, metadata.standing, descriptors.size()},
      descriptors.data());
}

void AppendDescriptors(const KeptLease& lease, std::vector<DescriptorPtr>& to) {
  to.push_back(lease.opening);
  to.push_back(lease.sender->file());
  if (lease.memory) to.push_back(lease.memory);
}

// Calls `undo` when it is destroyed, unless `done` has been set.
template <typename Undo>
struct Pending {
  explicit Pending(Undo undo) : undo(std::move(undo)) {}
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending() {
    if (!done && !origin.inherited()) undo();
  }

  Undo undo;
  bool done = false;
  Origin origin;
};

// A flag that is true, and that calls `undo` if it is false when it is dropped.
// So the caller can allocate it before doing what `undo` takes back.
template <typename Undo>
std::shared_ptr<bool> MakeFlag(Undo undo) {
  const auto pending = std::make_shared<Pending<Undo>>(std::move(undo));
  pending->done = true;
  return {pending, &pending->done};
}

std::shared_ptr<bool> MakeCountFlag(const LedgerPtr& ledger, StandingId id) {
  return MakeFlag([ledger, id] { ledger->UncountMessage(id); });
}

class Sockets {
 public:
  void AddChannel(const DescriptorPtr& sending,
                  const DescriptorPtr& receiving) {
    const std::lock_guard lock(mutex_);
    const std::shared_ptr<Reader> reader = At(receiving).reader;
    reader->is_channel = true;
    reader->source = Source::kMadeHere;
    At(sending).own_reader = reader;
  }

  absl::StatusOr<Handle> PackMemory(const Handle& handle,
                                    const DescriptorPtr& socket,
                                    SentFlags& flags) {
    TINE_ASSIGN_OR_RETURN(GpuHandleMetadata metadata,
                          GpuHandleMetadata::Of(handle));
    if (!GpuDescriptor::AreAll(handle.descriptors.size())) {
      return MalformedGpuHandle();
    }
    const Descriptor& opening = *handle.descriptors[GpuDescriptor::kLedger];
    TINE_ASSIGN_OR_RETURN(const LedgerPtr ledger,
                          Ledger::Open(metadata.loan, opening));
    Handle packed{.kind = HandleKind::kCuda};
    DescriptorPtr offered;
    if (socket != nullptr) {
      const std::lock_guard lock(mutex_);
      Socket& state = At(socket);
      const auto known = state.offers.find({metadata.loan, metadata.sender});
      Standing standing = Standing::kClosed;
      if (known != state.offers.end()) {
        metadata.standing = known->second.id;
        flags.push_back(MakeCountFlag(ledger, metadata.standing));
        if (ledger->CountMessage(metadata.standing)) {
          *flags.back() = false;
          metadata.form = Form::kReference;
          packed.metadata = metadata.ToBytes();
          return packed;
        }
        standing = ledger->StateOf(metadata.standing);
      }
      if (standing == Standing::kClosed) {
        offered = MakeOffer(state, ledger, handle, metadata, flags);
      }
    }
    packed.metadata = metadata.ToBytes();
    packed.descriptors = handle.descriptors;
    TINE_ASSIGN_OR_RETURN(packed.descriptors[GpuDescriptor::kLedger],
                          ledger->TakeLease(opening));
    if (offered) packed.descriptors.push_back(std::move(offered));
    return packed;
  }

  absl::Status UnpackMemory(Handle& handle, const DescriptorPtr& socket,
                            SocketKind kind) {
    TINE_ASSIGN_OR_RETURN(GpuHandleMetadata metadata,
                          GpuHandleMetadata::Of(handle));
    if (metadata.form == Form::kFull) return absl::OkStatus();
    if (metadata.form == Form::kReference) {
      TINE_ASSIGN_OR_RETURN(handle.descriptors, Resolve(metadata, socket));
    } else {
      if (!GpuDescriptor::AreAll(handle.descriptors.size() - 1)) {
        return MalformedGpuHandle();
      }
      DescriptorPtr offered = std::move(handle.descriptors.back());
      handle.descriptors.pop_back();
      // The message can be read without the lease.
      if (const absl::StatusOr<KeptLease> lease =
              OpenLease(metadata, handle.descriptors, std::move(offered));
          lease.ok()) {
        Answer(*lease, metadata.form, socket, kind);
      }
    }
    metadata.form = Form::kFull;
    handle.metadata = metadata.ToBytes();
    return absl::OkStatus();
  }

  Handle PackDescriptor(Handle handle) {
    const std::lock_guard lock(mutex_);
    const auto known = sockets_.find(handle.descriptors[0]);
    if (known == sockets_.end() || !known->second.reader->is_channel) {
      return handle;
    }
    Reader& reader = *known->second.reader;
    const bool first = reader.source == Source::kMadeHere && reader.copies == 0;
    ++reader.copies;
    handle.metadata =
        static_cast<char>(first ? Source::kFirstCopy : Source::kOther);
    for (const auto& [key, lease] : reader.leases) {
      const size_t before = handle.descriptors.size();
      AppendDescriptors(lease, handle.descriptors);
      const CarriedLease terms{key.first, lease.sender->id(), lease.id,
                               handle.descriptors.size() - before};
      handle.metadata.append(reinterpret_cast<const char*>(&terms),
                             sizeof terms);
    }
    return handle;
  }

  absl::Status UnpackDescriptor(Handle& handle) {
    std::string_view rest = handle.metadata;
    if (rest.empty() || handle.descriptors.empty()) return absl::OkStatus();
    Reader reader{.is_channel = true,
                  .source = rest[0] == static_cast<char>(Source::kFirstCopy)
                                ? Source::kFirstCopy
                                : Source::kOther};
    size_t next = 1;
    for (rest.remove_prefix(1); !rest.empty();
         rest.remove_prefix(sizeof(CarriedLease))) {
      CarriedLease terms{};
      if (rest.size() < sizeof terms) return MalformedGpuHandle();
      std::memcpy(&terms, rest.data(), sizeof terms);
      if (!GpuDescriptor::AreAll(terms.descriptors) ||
          terms.descriptors > handle.descriptors.size() - next) {
        return MalformedGpuHandle();
      }
      TINE_ASSIGN_OR_RETURN(KeptLease lease,
                            OpenLease(terms, &handle.descriptors[next]));
      reader.leases.emplace(LeaseKey(terms.loan, terms.id.serial),
                            std::move(lease));
      next += terms.descriptors;
    }
    handle.metadata.clear();
    handle.descriptors.resize(1);
    const std::lock_guard lock(mutex_);
    if (!reader.leases.empty()) KeepPolling(&Poll);
    *At(handle.descriptors[0]).reader = std::move(reader);
    return absl::OkStatus();
  }

  // Drops the leases that have ended or whose socket is closed. Ends those that
  // no message needs: all, or those whose lender wants that or has died.
  // Returns whether any is left.
  bool DropLeases(bool all) {
    const std::lock_guard lock(mutex_);
    ForgetClosedSockets();
    for (auto& [socket, state] : sockets_) {
      std::erase_if(state.reader->leases, [all](const auto& entry) {
        const auto& [ledger, id, opening, sender, memory] = entry.second;
        const Standing standing = ledger->StateOf(id);
        if (standing != Standing::kOffered && standing != Standing::kAccepted) {
          return true;
        }
        return (all || ledger->recalled() || !Ledger::HasLender(*opening) ||
                !sender->IsAlive()) &&
               ledger->Change(id, standing, Standing::kClosed);
      });
    }
    return CountLeases() != 0;
  }

 private:
  static bool Poll() { return PerProcess<Sockets>().DropLeases(false); }

  Socket& At(const DescriptorPtr& socket) {
    if (sockets_.size() >= prune_at_) ForgetClosedSockets();
    return sockets_[socket];
  }

  void ForgetClosedSockets() {
    std::erase_if(sockets_, [](const auto& entry) {
      if (!entry.first.expired()) return false;
      entry.second.reader->closed = true;
      entry.second.reader->leases.clear();
      return true;
    });
    prune_at_ = 2 * sockets_.size() + 64;
  }

  size_t CountLeases() const {
    size_t count = 0;
    for (const auto& [socket, state] : sockets_) {
      count += state.reader->leases.size();
    }
    return count;
  }

  void Keep(Reader& reader, const KeptLease& lease) {
    reader.leases.emplace(LeaseKey(lease.ledger->id(), lease.id.serial), lease);
    KeepPolling(&Poll);
  }

  // Returns the new lease, which it names in `metadata`; or null, and then the
  // message goes without.
  DescriptorPtr MakeOffer(Socket& state, const LedgerPtr& ledger,
                          const Handle& handle, GpuHandleMetadata& metadata,
                          SentFlags& flags) {
    std::erase_if(state.offers, [](const auto& entry) {
      return entry.second.ledger.expired();
    });
    Reader* const own = state.own_reader.get();
    const bool keeps_too = own != nullptr && !own->closed;
    if ((own != nullptr && own->copies > 1) ||
        (keeps_too ? CountLeases() : state.offers.size()) >= MostLeases()) {
      return nullptr;
    }
    const auto taken =
        ledger->TakeStandingLease(*handle.descriptors[GpuDescriptor::kLedger]);
    if (!taken.ok()) return nullptr;
    const StandingId id = metadata.standing = taken->first;
    flags.push_back(MakeFlag([ledger, id] {
      ledger->Change(id, Standing::kOffered, Standing::kClosed);
    }));
    *flags.back() = false;
    if (keeps_too) {
      const absl::StatusOr<KeptLease> lease =
          OpenLease(metadata, handle.descriptors, taken->second);
      if (!lease.ok()) return nullptr;
      Keep(*own, *lease);
    }
    state.offers[{metadata.loan, metadata.sender}] = {ledger, id};
    metadata.form = own != nullptr ? Form::kOfferByMaker : Form::kOffer;
    return taken->second;
  }

  void Answer(const KeptLease& lease, Form form, const DescriptorPtr& socket,
              SocketKind kind) {
    const std::lock_guard lock(mutex_);
    Reader& reader = *At(socket).reader;
    // The only other end that a first copy can know of is its maker's, which
    // has kept the lease if the offer is the maker's.
    const bool all_have_it =
        kind == SocketKind::kLink ||
        (reader.copies == 0 && (reader.source == Source::kMadeHere ||
                                (reader.source == Source::kFirstCopy &&
                                 form == Form::kOfferByMaker)));
    const bool accepts = all_have_it && CountLeases() < MostLeases();
    if (accepts) Keep(reader, lease);
    lease.ledger->Change(lease.id, Standing::kOffered,
                         accepts ? Standing::kAccepted : Standing::kDeclined);
  }

  // The descriptors that a message of kReference form left out. The first keeps
  // the memory in use, as a lease would.
  absl::StatusOr<std::vector<DescriptorPtr>> Resolve(
      const GpuHandleMetadata& metadata, const DescriptorPtr& socket) {
    std::unique_lock lock(mutex_);
    const auto& leases = At(socket).reader->leases;
    const auto known = leases.find({metadata.loan, metadata.standing.serial});
    if (known == leases.end()) return MalformedGpuHandle();
    const KeptLease lease = known->second;
    lock.unlock();
    const std::shared_ptr<bool> counted = MakeCountFlag(lease.ledger, lease.id);
    *counted = false;
    std::vector<DescriptorPtr> descriptors;
    AppendDescriptors(lease, descriptors);
    // A mark or a lease takes over from the count, which would outlast a killed
    // process if another has the socket too.
    DescriptorPtr& opening = descriptors[GpuDescriptor::kLedger];
    if (std::shared_ptr<const void> hold = HoldMappedLoan(metadata.loan)) {
      using Both = std::pair<DescriptorPtr, std::shared_ptr<const void>>;
      opening = DescriptorPtr(std::make_shared<Both>(opening, std::move(hold)),
                              opening.get());
    } else {
      TINE_ASSIGN_OR_RETURN(opening, lease.ledger->TakeLease(*lease.opening));
    }
    return descriptors;
  }

  std::mutex mutex_;
  std::map<std::weak_ptr<Descriptor>, Socket, std::owner_less<>> sockets_;
  size_t prune_at_ = 0;
};

}  // namespace

void NoteChannel(const DescriptorPtr& sending, const DescriptorPtr& receiving) {
  PerProcess<Sockets>().AddChannel(sending, receiving);
}

absl::StatusOr<Handle> PackHandle(const Handle& handle,
                                  const DescriptorPtr& socket,
                                  SentFlags& flags) {
  Sockets& sockets = PerProcess<Sockets>();
  if (handle.kind == HandleKind::kDescriptor) {
    return sockets.PackDescriptor(handle);
  }
  if (handle.kind != HandleKind::kCuda) return handle;
  return sockets.PackMemory(handle, socket, flags);
}

absl::Status UnpackHandle(Handle& handle, const DescriptorPtr& socket,
                          SocketKind kind) {
  Sockets& sockets = PerProcess<Sockets>();
  if (handle.kind != HandleKind::kCuda) return sockets.UnpackDescriptor(handle);
  return sockets.UnpackMemory(handle, socket, kind);
}

void ReleaseStandingLeases() { PerProcess<Sockets>().DropLeases(true); }

}  // namespace tine::internal
