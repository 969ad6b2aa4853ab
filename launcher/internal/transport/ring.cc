#include "tine/launcher/internal/transport/ring.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tine::internal {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr auto kAcquire = std::memory_order_acquire;
constexpr auto kRelease = std::memory_order_release;

// A cursor counts words in its lowest 14 bits, and records in the next 36. The
// tail also counts the calls of Close in the next 13, and its highest bit says
// that the ring is closed.
constexpr uint64_t kOneRecord = uint64_t{1} << 14;
constexpr uint64_t kOneClose = uint64_t{1} << 50;
constexpr uint64_t kClosed = uint64_t{1} << 63;
constexpr uint64_t kWordBits = kOneRecord - 1;
constexpr uint64_t kCursorBits = kOneClose - 1;
constexpr uint64_t kRecordBits = kCursorBits - kWordBits;

size_t WordsBetween(uint64_t head, uint64_t tail) {
  return (tail - head) & kWordBits;
}

size_t RecordsBetween(uint64_t head, uint64_t tail) {
  return (((tail & kRecordBits) - (head & kRecordBits)) & kRecordBits) /
         kOneRecord;
}

uint64_t PastRecord(uint64_t cursor, size_t words) {
  return (cursor & ~kCursorBits) | ((cursor + kOneRecord) & kRecordBits) |
         ((cursor + words) & kWordBits);
}

// Fails, and updates `from`, if someone else has changed the cursor.
bool Move(std::atomic<uint64_t>& cursor, uint64_t& from, uint64_t to,
          Ring::Use use) {
  if (use == Ring::Use::kShared) {
    return cursor.compare_exchange_strong(from, to);
  }
  cursor.store(to, kRelease);
  return true;
}

// A record is a word with its size below its checksum, its label, and its body.
constexpr size_t kHeaderWords = 2;
constexpr uint64_t kSizeBits = 0xffff;

size_t WordsFor(size_t bytes) { return (bytes + 7) / 8; }

// Asks for a cache line that a reader had last, so that the atomic step of a
// later write need not wait for it.
void PrefetchToWrite(const void* address) {
#ifdef __x86_64__
  // The builtin asks only to read, unless the target is a recent CPU.
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, /*rw=*/1);
#endif
}

// How far ahead of its cursor each side prefetches.
constexpr size_t kWordsAhead = 48;

// It starts from the record's cursor, so that a record of an earlier lap fails.
class Checksum {
 public:
  Checksum(uint64_t cursor, uint64_t label, size_t size) : size_(size) {
    Add((cursor & kCursorBits) ^ (size << 50));
    Add(label);
  }
  void Add(uint64_t word) {
    sum_ = std::rotl((sum_ ^ word) * 0x9e3779b97f4a7c15, 29);
  }
  uint64_t header() const { return (sum_ & ~kSizeBits) | size_; }

 private:
  size_t size_;
  uint64_t sum_ = 0x5851f42d4c957f2d;
};

}  // namespace

Ring::Written Ring::Write(uint64_t label, std::string_view body, size_t most,
                          Use use) {
  if (body.size() > kLargestBody) return Written::kNoSpace;
  uint64_t tail = tail_.load(kAcquire);
  if ((tail & kClosed) != 0) return Written::kClosed;
  const size_t words = kHeaderWords + WordsFor(body.size());
  const auto fits = [&](uint64_t head) {
    return WordsBetween(head, tail) + words <= kWords &&
           RecordsBetween(head, tail) < most;
  };
  if (!fits(head_as_last_seen_.load(kAcquire))) {
    const uint64_t head = head_.load();
    head_as_last_seen_.store(head, kRelease);
    if (RecordsBetween(head, tail) >= most) return Written::kFull;
    if (!fits(head)) return Written::kNoSpace;
  }

  PrefetchToWrite(&words_[(tail + kWordsAhead) % kWords]);
  Checksum checksum(tail, label, body.size());
  size_t at = (tail & kWordBits) + kHeaderWords;
  const auto append = [&](uint64_t word) {
    checksum.Add(word);
    words_[at++ % kWords].store(word, kRelaxed);
  };
  uint64_t word = 0;
  for (; body.size() >= sizeof word; body.remove_prefix(sizeof word)) {
    std::memcpy(&word, body.data(), sizeof word);
    append(word);
  }
  if (!body.empty()) {
    static_assert(std::endian::native == std::endian::little);
    word = 0;
    for (size_t i = 0; i < body.size(); ++i) {
      word |= uint64_t{static_cast<uint8_t>(body[i])} << (8 * i);
    }
    append(word);
  }
  words_[tail % kWords].store(checksum.header(), kRelaxed);
  words_[(tail + 1) % kWords].store(label, kRelaxed);
  return Move(tail_, tail, PastRecord(tail, words), use) ? Written::kYes
                                                         : Written::kClosed;
}

Ring::Taken Ring::Take(Record& record, Use use) {
  uint64_t head = head_.load(kAcquire);
  while (true) {
    uint64_t tail = tail_as_last_seen_.load(kAcquire);
    if (const size_t ahead = RecordsBetween(head, tail);
        ahead == 0 || ahead > kWords) {
      tail = tail_.load() & kCursorBits;
      if (tail == head) return Taken::kEmpty;
      tail_as_last_seen_.store(tail, kRelease);
    }

    if (WordsBetween(head, tail) > kWordsAhead) {
      __builtin_prefetch(&words_[(head + kWordsAhead) % kWords]);
    }
    const uint64_t header = words_[head % kWords].load(kRelaxed);
    record.label = words_[(head + 1) % kWords].load(kRelaxed);
    record.size = std::min<size_t>(header & kSizeBits, kLargestBody);
    Checksum checksum(head, record.label, record.size);
    const size_t words = WordsFor(record.size);
    for (size_t i = 0; i < words; ++i) {
      record.words[i] =
          words_[(head + kHeaderWords + i) % kWords].load(kRelaxed);
      checksum.Add(record.words[i]);
    }

    // If another reader has moved the head, the copy proves nothing.
    const bool whole = header == checksum.header() && head <= kCursorBits;
    const uint64_t next = whole ? PastRecord(head, kHeaderWords + words)
                                : tail_.load() & kCursorBits;
    if (Move(head_, head, next, use)) {
      if (whole) return Taken::kYes;
      tail_as_last_seen_.store(head_.load(), kRelease);
      return Taken::kDamaged;
    }
  }
}

size_t Ring::size() const {
  // The head is read again, since one that is older than the tail would count
  // records that never waited together.
  for (uint64_t head = head_.load();;) {
    const uint64_t tail = tail_.load();
    const uint64_t again = head_.load();
    if (again == head) return RecordsBetween(head, tail);
    head = again;
  }
}

bool Ring::HasFewerThan(size_t most) const {
  const uint64_t head = head_as_last_seen_.load(kAcquire);
  return RecordsBetween(head, tail_.load()) < most || size() < most;
}

bool Ring::HasCaughtUp() const {
  return head_.load(kRelaxed) == tail_as_last_seen_.load(kRelaxed);
}

uint64_t Ring::written() const { return RecordsBetween(0, tail_.load()); }

void Ring::Close() {
  uint64_t tail = tail_.load();
  while (!tail_.compare_exchange_weak(tail, (tail + kOneClose) | kClosed)) {
  }
}

bool Ring::closed() const { return (tail_.load() & kClosed) != 0; }

void Ring::ReopenIf(absl::FunctionRef<bool()> may) {
  uint64_t tail = tail_.load();
  if ((tail & kClosed) != 0 && may()) {
    tail_.compare_exchange_strong(tail, tail & ~kClosed);
  }
}

}  // namespace tine::internal
