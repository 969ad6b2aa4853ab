#include "tine/launcher/pool/internal/kept_storages.h"

#include <algorithm>
#include <cstdint>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/launcher/internal/transport/packet.h"

namespace tine::internal {
namespace {

// A rewritten call ends with one more attachment, of kind kKept. Its metadata
// has a byte for each of the first attachments: one of these, or the index at
// which the worker has the storage already.
constexpr uint8_t kDoNotKeep = 0xff;
constexpr uint8_t kStartKeeping = 0xfe;

// The storage of the attachment at `index`, if a worker could keep it.
StoragePtr SharedStorageAt(const Message& call, size_t index) {
  if (index >= call.attachments.size()) return nullptr;
  const StoragePtr& storage = call.attachments[index].storage;
  const bool suits = storage && storage->shared() && storage->device().is_cpu();
  return suits ? storage : nullptr;
}

}  // namespace

absl::Status KeptStorages::Restore(Message& call) try {
  std::vector<Attachment>& attachments = call.attachments;
  const std::optional<Handle> orders =
      attachments.empty() ? std::nullopt : attachments.back().handle;
  if (!orders || orders->kind != HandleKind::kKept) {
    Clear();
    return absl::OkStatus();
  }
  attachments.pop_back();
  decltype(storages_) next;
  const size_t count =
      std::min({next.size(), attachments.size(), orders->metadata.size()});
  for (size_t i = 0; i < count; ++i) {
    const auto order = static_cast<uint8_t>(orders->metadata[i]);
    if (order == kDoNotKeep) continue;
    if (order < storages_.size()) {
      attachments[i] = {.storage = storages_[order]};
    }
    next[i] = attachments[i].storage;
    if (next[i] == nullptr) {
      return absl::DataLossError("A task names memory that its worker lacks");
    }
  }
  storages_ = std::move(next);
  empty_ = false;
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

void KeptStorages::Clear() {
  if (!std::exchange(empty_, true)) storages_ = {};
}

std::optional<Message> LastStorages::Rewrite(const Message& call) {
  const auto kept_before = std::exchange(kept_, {});
  if (std::exchange(empty_, true)) return std::nullopt;
  const auto before = std::exchange(storages_, {});
  // A long message needs a descriptor anyway, and is slow to copy.
  if (call.body.size() > kMaxPacketBytes) return std::nullopt;
  std::optional<Message> rewritten;
  std::string orders(std::min(call.attachments.size(), kMostKeptStorages),
                     static_cast<char>(kDoNotKeep));
  for (size_t i = 0; i < orders.size(); ++i) {
    const StoragePtr storage = SharedStorageAt(call, i);
    if (storage == nullptr) continue;
    const size_t index =
        std::ranges::find(before, storage,
                          [](const auto& each) { return each.lock(); }) -
        before.begin();
    if (index == before.size()) continue;
    if (!rewritten) rewritten = call;
    kept_[i] = true;
    orders[i] = static_cast<char>(kept_before[index] ? index : kStartKeeping);
    if (kept_before[index]) {
      rewritten->attachments[i] = {.handle = Handle{HandleKind::kKept}};
    }
  }
  if (rewritten) {
    rewritten->attachments.push_back(
        {.handle = Handle{HandleKind::kKept, std::move(orders)}});
  }
  return rewritten;
}

void LastStorages::Remember(const Message& call) {
  if (call.attachments.empty()) return;
  for (size_t i = 0; i < storages_.size(); ++i) {
    storages_[i] = SharedStorageAt(call, i);
  }
  empty_ = false;
}

void LastStorages::Clear() {
  kept_ = {};
  if (!std::exchange(empty_, true)) storages_ = {};
}

}  // namespace tine::internal
