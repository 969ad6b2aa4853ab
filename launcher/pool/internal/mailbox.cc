#include "tine/launcher/pool/internal/mailbox.h"

#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>

#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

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

// Any other value, such as a stray write leaves, means asleep.
constexpr uint64_t kAwake = Scramble(1);

}  // namespace

// What the shared memory holds. The counts are scrambled. Those that change for
// each task have a cache line that the pool seldom reads.
struct Mailbox::Layout {
  std::atomic<uint64_t> next_sequence;
  // One past the last sequence that was finished.
  std::atomic<uint64_t> finished;
  std::atomic<int64_t> typical_nanoseconds;

  alignas(64) std::atomic<uint64_t> packets_to_socket;
  std::atomic<uint64_t> packets_from_socket;
  std::atomic<uint64_t> awake;
  std::atomic<uint64_t> watched;
  std::atomic<int> cpu;
  std::atomic<uint32_t> handles_stop_requests;

  Ring packets;
  Ring results;
};

absl::StatusOr<DescriptorPtr> Mailbox::CreateFile() {
  return CreateReservedFile("tine-mailbox", sizeof(Layout));
}

absl::StatusOr<Mailbox> Mailbox::Open(const Descriptor& file) {
  TINE_ASSIGN_OR_RETURN(Mapping mapping,
                        Mapping::Create(file.get(), sizeof(Layout),
                                        PROT_READ | PROT_WRITE, MAP_SHARED));
  return Mailbox(std::move(mapping));
}

void Mailbox::Initialize() {
  Layout& box = shared();
  box.next_sequence = box.finished = Scramble(0);
  box.packets_to_socket = box.packets_from_socket = Scramble(0);
}

Mailbox::Layout& Mailbox::shared() const {
  return *reinterpret_cast<Layout*>(mapping_.data());
}

bool Mailbox::damaged() const {
  const Layout& box = shared();
  return saw_damage_ ||
         (Unscramble(box.next_sequence) | Unscramble(box.finished) |
          Unscramble(box.packets_to_socket)) >= kImpossibleCount;
}

bool Mailbox::Take(Ring& ring, Ring::Record& record) {
  if (saw_damage_) return false;
  const Ring::Taken taken = ring.Take(record, Ring::Use::kOneToOne);
  saw_damage_ = taken == Ring::Taken::kDamaged;
  return taken == Ring::Taken::kYes;
}

bool Mailbox::HasPacket() const {
  return shared().packets.size() > 0 || SocketHasPacket();
}

bool Mailbox::SocketHasPacket() const {
  return shared().packets_to_socket != Scramble(socket_packets_);
}

bool Mailbox::TakePacket(Ring::Record& packet) {
  return Take(shared().packets, packet);
}

void Mailbox::CountPacketFromSocket() {
  shared().packets_from_socket = Scramble(++socket_packets_);
}

void Mailbox::SetAsleep(bool asleep) { shared().awake = asleep ? 0 : kAwake; }

std::atomic<uint32_t>& Mailbox::stop_handling_flag() {
  return shared().handles_stop_requests;
}

bool Mailbox::HandlesStopRequests() const {
  return shared().handles_stop_requests == 1;
}

void Mailbox::NoteCpu() {
  shared().cpu.store(sched_getcpu(), std::memory_order_relaxed);
}

bool Mailbox::Claim(uint64_t sequence) {
  uint64_t expected = Scramble(sequence);
  return shared().next_sequence.compare_exchange_strong(expected,
                                                        Scramble(sequence + 1));
}

void Mailbox::MarkFinished(uint64_t sequence) {
  shared().finished.store(Scramble(sequence + 1), std::memory_order_release);
}

void Mailbox::NoteTaskTime(std::chrono::nanoseconds took) {
  const int64_t now = std::max<int64_t>(took.count(), 1);
  typical_ = typical_ == 0 ? now : (typical_ + now) / 2;
  shared().typical_nanoseconds.store(typical_, std::memory_order_relaxed);
}

bool Mailbox::Post(const PostedResult& result) {
  return shared().results.Write(2 * result.sequence + (result.failed ? 1 : 0),
                                result.body, SIZE_MAX,
                                Ring::Use::kOneToOne) == Ring::Written::kYes;
}

bool Mailbox::IsWatched() const { return shared().watched != 0; }

void Mailbox::SetWatched(bool watched) {
  if (IsWatched() != watched) shared().watched = watched ? 1 : 0;
}

bool Mailbox::AllCollected() const { return shared().results.size() == 0; }

bool Mailbox::Offer(std::string_view packet) {
  Layout& box = shared();
  return !IsAsleep() && box.packets_from_socket == Scramble(socket_packets_) &&
         box.packets.Write(0, packet) == Ring::Written::kYes;
}

bool Mailbox::IsAsleep() const { return shared().awake != kAwake; }

bool Mailbox::IsAwakeOnAnotherCpu() const {
  return !IsAsleep() && shared().cpu != sched_getcpu();
}

void Mailbox::CountPacketToSocket() {
  shared().packets_to_socket = Scramble(++socket_packets_);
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

uint64_t Mailbox::results_posted() const { return shared().results.written(); }

std::optional<Mailbox::PostedResult> Mailbox::Collect(Ring::Record& buffer) {
  if (!Take(shared().results, buffer)) return std::nullopt;
  return PostedResult{buffer.label / 2, buffer.label % 2 == 1, buffer.body()};
}

}  // namespace tine::internal
