// The memory that a pool shares with one worker: a ring in each direction, and
// counts of the worker's progress. It outlives the worker, so however many
// tasks were sent at once, the pool can tell which the worker had finished,
// which it was running, and which it never started.
//
// What a ring cannot carry goes by the worker's socket. A packet of tasks goes
// in the ring only if the worker has read all of the socket, and the worker
// reads the ring first, so packets stay in order.
//
// The tasks sent to one worker have sequence numbers, counting from 0. A
// task's bug may overwrite the memory, so both sides check all that they read.

#ifndef TINE_LAUNCHER_POOL_INTERNAL_MAILBOX_H_
#define TINE_LAUNCHER_POOL_INTERNAL_MAILBOX_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/internal/transport/ring.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {

// The largest message that may share a packet with others.
inline constexpr size_t kLargestTinyMessage = 1 << 10;

inline bool IsTiny(const Message& message) {
  return message.attachments.empty() &&
         message.body.size() <= kLargestTinyMessage;
}

class Mailbox {
 public:
  struct PostedResult {
    uint64_t sequence;
    // Whether the body is an encoded error.
    bool failed;
    std::string_view body;
  };

  static absl::StatusOr<DescriptorPtr> CreateFile();
  static absl::StatusOr<Mailbox> Open(const Descriptor& file);

  // Whether something else has written to the memory.
  bool damaged() const;
  // Whether the pool has taken every posted result.
  bool AllCollected() const;

  // The worker calls these.

  // Whether a packet waits in the ring or the socket, or may be on its way.
  bool HasPacket() const;
  bool SocketHasPacket() const;
  // Takes the next packet from the ring, if there is one.
  bool TakePacket(Ring::Record& packet);
  void CountPacketFromSocket();
  // Set this before the last HasPacket ahead of a sleep on the socket.
  void SetAsleep(bool asleep);
  // For ShowStopHandlingIn.
  std::atomic<uint32_t>& stop_handling_flag();
  // Records the CPU that the worker is on, for IsAwakeOnAnotherCpu.
  void NoteCpu();
  // Marks the task as started, so that the pool cannot take it back. Returns
  // false if the pool already has; the worker then skips the task.
  bool Claim(uint64_t sequence);
  void MarkFinished(uint64_t sequence);
  void NoteTaskTime(std::chrono::nanoseconds took);
  // Leaves a result in the ring. Returns false if there is no room.
  bool Post(const PostedResult& result);
  bool IsWatched() const;

  // The pool calls the rest.

  // Call this once, before the worker starts.
  void Initialize();
  // Leaves a packet in the ring. Returns false if it must go by the socket.
  bool Offer(std::string_view packet);
  // If this is true after an Offer, only the socket will wake the worker.
  bool IsAsleep() const;
  bool IsAwakeOnAnotherCpu() const;
  bool HandlesStopRequests() const;
  // Call this before each packet that goes to the worker's loop by the socket.
  void CountPacketToSocket();
  // Says whether a caller is likely to collect the results soon, unasked.
  void SetWatched(bool watched);
  // Takes back every task before `end` that the worker has not claimed, and
  // returns the sequence number of the first of them; or nothing if damage
  // hides it.
  std::optional<uint64_t> Revoke(uint64_t end);
  bool IsClaimed(uint64_t sequence) const;
  bool IsFinished(uint64_t sequence) const;
  // Changes with each posted result. Thread-safe.
  uint64_t results_posted() const;
  // A running average of the last few tasks' times; nothing before the first
  // has finished.
  std::optional<std::chrono::nanoseconds> TypicalTaskTime() const;
  // Takes the oldest posted result, if there is one. Its body is in `buffer`.
  std::optional<PostedResult> Collect(Ring::Record& buffer);

 private:
  struct Layout;

  explicit Mailbox(Mapping mapping) : mapping_(std::move(mapping)) {}
  Layout& shared() const;
  bool Take(Ring& ring, Ring::Record& record);

  Mapping mapping_;
  // How many packets this side has put in the socket, or taken from it.
  uint64_t socket_packets_ = 0;
  // The worker's own copy of the typical time, in nanoseconds.
  int64_t typical_ = 0;
  bool saw_damage_ = false;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_MAILBOX_H_
