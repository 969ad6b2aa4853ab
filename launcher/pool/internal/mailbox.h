// A few pages of memory that a pool shares with one worker. They outlive the
// worker, so however many tasks were sent to it at once, the pool can tell
// which it had finished, which it was running, and which it never started.
//
// The tasks sent to one worker have sequence numbers, counting from 0. A
// task's bug may overwrite the pages, so both sides check all that they read.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_MAILBOX_H_
#define TINE_LAUNCHER_POOL_INTERNAL_MAILBOX_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

// The largest message that may share a packet or a mailbox with others.
inline constexpr size_t kLargestTinyMessage = 1 << 10;

inline bool IsTiny(const Message& message) {
  return message.attachments.empty() &&
         message.body.size() <= kLargestTinyMessage;
}

class Mailbox {
 public:
  struct PostedResult {
    uint64_t sequence;
    absl::StatusOr<Message> message;
  };

  static absl::StatusOr<DescriptorPtr> CreateFile();
  static absl::StatusOr<Mailbox> Open(const Descriptor& file);

  // Whether something else has written to the pages.
  bool damaged() const;

  // The worker calls these three.

  // Marks the task as started, so that the pool cannot take it back. Returns
  // false if the pool already has; the worker then skips the task.
  bool Claim(uint64_t sequence);
  void MarkFinished(uint64_t sequence, std::chrono::nanoseconds took);
  // Leaves a tiny result for the pool without a system call. Returns false if
  // there is no room.
  bool Post(uint64_t sequence, std::string_view body);

  // The pool calls the rest.

  // Call this once, before the worker starts.
  void Initialize();
  // Takes back every task before `end` that the worker has not claimed, and
  // returns the sequence number of the first of them; or nothing if damage
  // hides it.
  std::optional<uint64_t> Revoke(uint64_t end);
  bool IsClaimed(uint64_t sequence) const;
  bool IsFinished(uint64_t sequence) const;
  // A running average of the last few tasks' times; nothing before the first
  // has finished.
  std::optional<std::chrono::nanoseconds> TypicalTaskTime() const;
  // Takes the oldest posted result, if there is one.
  std::optional<PostedResult> Collect();

 private:
  struct Layout;

  explicit Mailbox(Mapping mapping) : mapping_(std::move(mapping)) {}
  Layout& shared() const;

  Mapping mapping_;
  // How many bytes this side has written to the ring, or read from it.
  uint64_t position_ = 0;
  // The worker's own copy of the typical time, in nanoseconds.
  int64_t typical_ = 0;
  bool saw_damage_ = false;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_MAILBOX_H_
