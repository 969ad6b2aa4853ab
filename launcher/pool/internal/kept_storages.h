// Shared memory that two tasks in a row bring to a worker stays mapped there,
// so that further tasks can name it and need no descriptor. The worker lets go
// when it gets a task without it, or when its pool says so.
//
// Memory that came only once is not kept. The worker would often be its last
// holder, and would have to free it before it could start the next task.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_KEPT_STORAGES_H_
#define TINE_LAUNCHER_POOL_INTERNAL_KEPT_STORAGES_H_

#include <array>
#include <bitset>
#include <cstddef>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "tine/core/memory/internal/storage.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

// Only a call's first attachments are kept, since each holds a descriptor.
inline constexpr size_t kMostKeptStorages = 16;

// The worker's side.
class KeptStorages {
 public:
  // Undoes LastStorages::Rewrite, and keeps what that chose in place of what it
  // has now.
  absl::Status Restore(Message& call);
  void Clear();

 private:
  // By the index of the attachment that each was.
  std::array<StoragePtr, kMostKeptStorages> storages_;
  bool empty_ = true;
};

// The pool's side: the storages of a worker's last task. It keeps none alive.
class LastStorages {
 public:
  // Call this for each task that is sent, and Clear for any other call. It
  // gives what to send in place of `call`, if the worker is to keep any of it.
  std::optional<Message> Rewrite(const Message& call);
  // Whether the last Rewrite had the worker keep anything.
  bool keeps_any() const { return kept_.any(); }
  // Call this if the worker is known to have opened that task's storages.
  void Remember(const Message& call);
  void Clear();

 private:
  std::array<std::weak_ptr<Storage>, kMostKeptStorages> storages_;
  // Which of them the worker keeps.
  std::bitset<kMostKeptStorages> kept_;
  bool empty_ = true;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_KEPT_STORAGES_H_
