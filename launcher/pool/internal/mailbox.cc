#include "tine/launcher/pool/internal/mailbox.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <string>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr size_t kRingBytes = 28 << 10;

// A count is stored scrambled, so that whatever overwrites it, even zeros,
// almost surely reads as an impossible count.
constexpr uint64_t kFactor = 0x9e3779b97f4a7c15;
constexpr uint64_t kInverse = 0xf1de83e19937733d;
constexpr uint64_t kOffset = 0x5851f42d4c957f2d;
constexpr uint64_t kImpossibleCount = uint64_t{1} << 48;

constexpr uint64_t Scramble(uint64_t count) {
  return count * kFactor + kOffset;
}
constexpr uint64_t Unscramble(uint64_t word) {
  return (word - kOffset) * kInverse;
}

static_assert(kFactor * kInverse == 1);
static_assert(Unscramble(0) >= kImpossibleCount &&
              Unscramble(~uint64_t{0}) >= kImpossibleCount);

struct ResultHeader {
  uint64_t sequence;
  uint64_t size;
  uint64_t checksum;
};

uint64_t Checksum(uint64_t sequence, std::string_view body) {
  return Scramble(sequence) ^ std::hash<std::string_view>()(body);
}

}  // namespace

// What the shared pages hold.
struct Mailbox::Layout {
  void Write(uint64_t position, const void* from, size_t size) {
    const size_t at = position % kRingBytes;
    const size_t first = std::min(size, kRingBytes - at);
    std::copy_n(static_cast<const char*>(from), first, ring + at);
    std::copy_n(static_cast<const char*>(from) + first, size - first, ring);
  }

  void Read(uint64_t position, void* to, size_t size) const {
    const size_t at = position % kRingBytes;
    const size_t first = std::min(size, kRingBytes - at);
    std::copy_n(ring + at, first, static_cast<char*>(to));
    std::copy_n(ring, size - first, static_cast<char*>(to) + first);
  }

  // All but the time are scrambled counts.
  std::atomic<uint64_t> next_sequence;
  // One past the last sequence that was finished.
  std::atomic<uint64_t> finished;
  std::atomic<int64_t> typical_nanoseconds;
  // How many bytes have ever been written to the ring, and read from it.
  std::atomic<uint64_t> posted;
  alignas(64) std::atomic<uint64_t> collected;
  alignas(64) char ring[kRingBytes];
};

absl::StatusOr<DescriptorPtr> Mailbox::CreateFile() {
  TINE_ASSIGN_OR_RETURN(
      DescriptorPtr file,
      CreateMemoryFile("tine-mailbox", sizeof(Layout), OnFork::kClose));
  TINE_RETURN_IF_ERROR(ReservePages(file->get(), 0, sizeof(Layout)));
  return file;
}

absl::StatusOr<Mailbox> Mailbox::Open(const Descriptor& file) {
  TINE_ASSIGN_OR_RETURN(Mapping mapping,
                        Mapping::Create(file.get(), sizeof(Layout),
                                        PROT_READ | PROT_WRITE, MAP_SHARED));
  return Mailbox(std::move(mapping));
}

void Mailbox::Initialize() {
  Layout& box = shared();
  box.next_sequence = box.finished = box.posted = box.collected = Scramble(0);
}

Mailbox::Layout& Mailbox::shared() const {
  return *reinterpret_cast<Layout*>(mapping_.data());
}

bool Mailbox::damaged() const {
  const Layout& box = shared();
  return saw_damage_ || (Unscramble(box.next_sequence) |
                         Unscramble(box.finished) | Unscramble(box.posted) |
                         Unscramble(box.collected)) >= kImpossibleCount;
}

bool Mailbox::Claim(uint64_t sequence) {
  uint64_t expected = Scramble(sequence);
  return shared().next_sequence.compare_exchange_strong(expected,
                                                        Scramble(sequence + 1));
}

void Mailbox::MarkFinished(uint64_t sequence, std::chrono::nanoseconds took) {
  const int64_t now = std::max<int64_t>(took.count(), 1);
  typical_ = typical_ == 0 ? now : (typical_ + now) / 2;
  shared().typical_nanoseconds.store(typical_, std::memory_order_relaxed);
  shared().finished.store(Scramble(sequence + 1), std::memory_order_release);
}

bool Mailbox::Post(uint64_t sequence, std::string_view body) {
  Layout& box = shared();
  const uint64_t end = position_ + sizeof(ResultHeader) + body.size();
  if (end - Unscramble(box.collected) > kRingBytes) return false;
  const ResultHeader header{sequence, body.size(), Checksum(sequence, body)};
  box.Write(position_, &header, sizeof header);
  box.Write(position_ + sizeof header, body.data(), body.size());
  position_ = end;
  box.posted.store(Scramble(end), std::memory_order_release);
  return true;
}

std::optional<uint64_t> Mailbox::Revoke(uint64_t end) {
  // A damaged count is left as it is, for the worker to see too.
  std::atomic<uint64_t>& next = shared().next_sequence;
  uint64_t word = next;
  while (Unscramble(word) <= end) {
    if (next.compare_exchange_weak(word, Scramble(end))) {
      return Unscramble(word);
    }
  }
  saw_damage_ = true;
  return std::nullopt;
}

bool Mailbox::IsClaimed(uint64_t sequence) const {
  return sequence < Unscramble(shared().next_sequence);
}

bool Mailbox::IsFinished(uint64_t sequence) const {
  const uint64_t finished = Unscramble(shared().finished);
  return sequence < finished && finished < kImpossibleCount;
}

std::optional<std::chrono::nanoseconds> Mailbox::TypicalTaskTime() const {
  const int64_t typical =
      shared().typical_nanoseconds.load(std::memory_order_relaxed);
  if (typical <= 0) return std::nullopt;
  return std::chrono::nanoseconds(typical);
}

std::optional<Mailbox::PostedResult> Mailbox::Collect() {
  Layout& box = shared();
  const uint64_t waiting = Unscramble(box.posted) - position_;
  if (waiting == 0 || saw_damage_) return std::nullopt;
  ResultHeader header{};
  box.Read(position_, &header, sizeof header);
  char bytes[kLargestTinyMessage];
  const std::string_view body(bytes,
                              std::min<size_t>(header.size, sizeof bytes));
  box.Read(position_ + sizeof header, bytes, body.size());
  saw_damage_ = waiting > kRingBytes || header.size != body.size() ||
                sizeof header + body.size() > waiting ||
                header.checksum != Checksum(header.sequence, body);
  if (saw_damage_) return std::nullopt;
  position_ += sizeof header + body.size();
  box.collected.store(Scramble(position_), std::memory_order_release);
  return PostedResult{header.sequence,
                      CatchOutOfMemory([&]() -> absl::StatusOr<Message> {
                        return Message{.body = std::string(body)};
                      })};
}

}  // namespace tine::internal
