#include "tine/launcher/pool/internal/mailbox.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>

#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr size_t kRingBytes = 28 << 10;

struct ResultHeader {
  uint64_t sequence;
  uint64_t size;
};

}  // namespace

// What the shared pages hold. They start as zeros.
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

Mailbox::Layout& Mailbox::shared() const {
  return *reinterpret_cast<Layout*>(mapping_.data());
}

bool Mailbox::Claim(uint64_t sequence) {
  return shared().next_sequence.compare_exchange_strong(sequence, sequence + 1);
}

void Mailbox::MarkFinished(uint64_t sequence, std::chrono::nanoseconds took) {
  std::atomic<int64_t>& typical = shared().typical_nanoseconds;
  const int64_t before = typical.load(std::memory_order_relaxed);
  const int64_t now = std::max<int64_t>(took.count(), 1);
  typical.store(before == 0 ? now : (before + now) / 2,
                std::memory_order_relaxed);
  shared().finished.store(sequence + 1, std::memory_order_release);
}

bool Mailbox::Post(uint64_t sequence, std::string_view body) {
  Layout& box = shared();
  const uint64_t start = box.posted.load(std::memory_order_relaxed);
  const uint64_t end = start + sizeof(ResultHeader) + body.size();
  if (end - box.collected.load(std::memory_order_acquire) > kRingBytes) {
    return false;
  }
  const ResultHeader header{sequence, body.size()};
  box.Write(start, &header, sizeof header);
  box.Write(start + sizeof header, body.data(), body.size());
  box.posted.store(end, std::memory_order_release);
  return true;
}

uint64_t Mailbox::Revoke(uint64_t end) {
  return shared().next_sequence.exchange(end);
}

bool Mailbox::IsClaimed(uint64_t sequence) const {
  return sequence < shared().next_sequence.load();
}

bool Mailbox::IsFinished(uint64_t sequence) const {
  return sequence < shared().finished.load(std::memory_order_acquire);
}

std::optional<std::chrono::nanoseconds> Mailbox::TypicalTaskTime() const {
  const int64_t typical =
      shared().typical_nanoseconds.load(std::memory_order_relaxed);
  if (typical <= 0) return std::nullopt;
  return std::chrono::nanoseconds(typical);
}

// Checks all that it reads, since a worker's bug may have overwritten it.
std::optional<Mailbox::PostedResult> Mailbox::Collect() {
  Layout& box = shared();
  const uint64_t start = box.collected.load(std::memory_order_relaxed);
  const uint64_t waiting = box.posted.load(std::memory_order_acquire) - start;
  if (waiting < sizeof(ResultHeader) || waiting > kRingBytes) {
    return std::nullopt;
  }
  ResultHeader header{};
  box.Read(start, &header, sizeof header);
  if (header.size > waiting - sizeof header) return std::nullopt;
  PostedResult posted{header.sequence, std::string(header.size, '\0')};
  box.Read(start + sizeof header, posted.body.data(), header.size);
  box.collected.store(start + sizeof header + header.size,
                      std::memory_order_release);
  return posted;
}

}  // namespace tine::internal
