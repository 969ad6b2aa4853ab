// A queue of small records in shared memory, which channels and pools use to
// pass a message with no system call.
//
// It has one writer at a time, and any number of readers. The writer fills in a
// record past the tail, and then publishes it by one atomic step. A reader
// copies the record at the head, and then takes it by one atomic step. So a
// peer that is killed or stopped at any point tears nothing, and a reader holds
// nothing that another needs.
//
// A peer's bug may overwrite the memory. No content makes a method touch
// anything outside the ring, and each record has a checksum.

#ifndef TINE_LAUNCHER_INTERNAL_TRANSPORT_RING_H_
#define TINE_LAUNCHER_INTERNAL_TRANSPORT_RING_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace tine::internal {

// Memory of zeros is an empty, open ring. No method blocks or allocates.
class Ring {
 public:
  static constexpr size_t kLargestBody = 8 << 10;

  // A reader's own copy of a record.
  struct Record {
    std::string_view body() const {
      return {reinterpret_cast<const char*>(words), size};
    }

    uint64_t label;
    size_t size;
    uint64_t words[kLargestBody / sizeof(uint64_t)];
  };

  // A ring with one reader, and that is never closed, can do with plain stores.
  // They are quicker, but do not keep the caller's later loads behind them.
  enum class Use : uint8_t { kShared, kOneToOne };

  enum class Written : uint8_t { kYes, kFull, kNoSpace, kClosed };
  // kFull means that `most` records wait already, and kNoSpace that the body
  // does not fit beside those that do.
  Written Write(uint64_t label, std::string_view body, size_t most = SIZE_MAX,
                Use use = Use::kShared);

  enum class Taken : uint8_t { kYes, kEmpty, kDamaged };
  // kDamaged drops all the records that wait, and the ring can be used again.
  Taken Take(Record& record, Use use = Use::kShared);

  // How many records wait.
  size_t size() const;
  // The same as size() < most, but mostly without reading what readers write.
  bool HasFewerThan(size_t most) const;
  // Whether Take would look at the writer's cursor, having had all that it saw.
  bool HasCaughtUp() const;
  // How many records were ever written, modulo a large number.
  uint64_t written() const;

  // A closed ring takes no record, not even one whose Write has begun, but
  // still gives those that it has. Anyone may close it, at any time.
  void Close();
  bool closed() const;
  // Opens the ring if `may` says so, and Close is not called meanwhile.
  void ReopenIf(absl::FunctionRef<bool()> may);

 private:
  static constexpr size_t kWords = 4 << 10;

  // Each side has cache lines of its own, and keeps an old value of the other's
  // cursor there, which it reads anew only when that is not enough.
  alignas(64) std::atomic<uint64_t> tail_;
  alignas(64) std::atomic<uint64_t> head_as_last_seen_;
  alignas(64) std::atomic<uint64_t> head_;
  std::atomic<uint64_t> tail_as_last_seen_;
  // Atomic, since a reader that loses a record to another may still be copying
  // it as it is overwritten.
  alignas(64) std::atomic<uint64_t> words_[kWords];
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRANSPORT_RING_H_
