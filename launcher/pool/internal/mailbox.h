// A few shared pages between a pool and one worker. They outlive the worker, so
// however many tasks were sent to it at once, the pool can tell which it had
// finished, which it was running, and which it never started.
//
// Each task sent to a worker has a ticket, counting from 0.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_MAILBOX_H_
#define TINE_LAUNCHER_POOL_INTERNAL_MAILBOX_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

// The largest message that shares a packet or a mailbox with others.
inline constexpr size_t kLargestTinyMessage = 1 << 10;

inline bool IsTiny(const Message& message) {
  return message.attachments.empty() &&
         message.body.size() <= kLargestTinyMessage;
}

class Mailbox {
 public:
  struct Letter {
    uint64_t ticket;
    std::string body;
  };

  static absl::StatusOr<DescriptorPtr> CreateFile();
  static absl::StatusOr<Mailbox> Open(const Descriptor& file);

  // For the worker.

  // Whether it may run the task, which the pool then cannot take back.
  bool Claim(uint64_t ticket);
  void MarkFinished(uint64_t ticket, std::chrono::nanoseconds took);
  // Leaves a result, if there is room.
  bool Post(uint64_t ticket, std::string_view body);

  // For the pool.

  // Takes back every task before `end` that is unclaimed, and gives the first
  // ticket of those.
  uint64_t Revoke(uint64_t end);
  bool IsClaimed(uint64_t ticket) const;
  bool IsFinished(uint64_t ticket) const;
  // Of the last few tasks; nothing before the first has finished.
  std::optional<std::chrono::nanoseconds> TypicalTaskTime() const;
  std::optional<Letter> Collect();

 private:
  struct Layout;

  explicit Mailbox(Mapping mapping) : mapping_(std::move(mapping)) {}
  Layout& shared() const;

  Mapping mapping_;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_MAILBOX_H_
