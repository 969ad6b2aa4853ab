#include "tine/serialization/internal/sent_bytes.h"

#include <atomic>

namespace tine::internal {
namespace {

constinit std::atomic<bool> counting{false};
constinit std::atomic<uint64_t> copied{0};
constinit std::atomic<uint64_t> shared{0};

}  // namespace

void StartCountingSentBytes() { counting = true; }

void CountSentBytes(SentBytes more) {
  if (!counting.load(std::memory_order_relaxed)) return;
  copied += more.copied;
  shared += more.shared;
}

SentBytes CountedSentBytes() { return {copied, shared}; }

}  // namespace tine::internal
