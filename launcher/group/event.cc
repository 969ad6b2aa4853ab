#include "tine/launcher/group/event.h"

#include <atomic>
#include <cstdint>
#include <new>
#include <utility>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/group/internal/shared_block.h"
#include "tine/launcher/internal/transport/futex.h"

namespace tine {
namespace {

using internal::CheckUsable;
using internal::Clock;
using internal::SharedBlock;

// Counts changes, so it is odd while set, and a waiter sees even a brief one.
using Word = std::atomic<uint32_t>;

}  // namespace

absl::Status Event::Set() const {
  TINE_RETURN_IF_ERROR(CheckUsable(block_.get()));
  Word& word = block_->as<Word>();
  // Not a load, since this also publishes the caller's writes to the waiters.
  if (word.fetch_add(0) % 2 == 1) return absl::OkStatus();
  return internal::MakeOddAndWakeAll(word);
}

absl::Status Event::Clear() const {
  TINE_RETURN_IF_ERROR(CheckUsable(block_.get()));
  Word& word = block_->as<Word>();
  // If this fails, another has just cleared it.
  if (uint32_t seen = word.load(); seen % 2 == 1) {
    word.compare_exchange_strong(seen, seen + 1);
  }
  return absl::OkStatus();
}

bool Event::is_set() const {
  return block_ != nullptr && block_->as<Word>().load() % 2 == 1;
}

absl::Status Event::Wait(absl::Duration timeout) const try {
  TINE_RETURN_IF_ERROR(CheckUsable(block_.get()));
  const internal::Deadline deadline = internal::DeadlineAfter(timeout);
  const Word& word = block_->as<Word>();
  const uint32_t first = word.load();
  while (first % 2 == 0 && word.load() == first) {
    if (Clock::now() >= deadline) {
      return internal::TimeoutError("The event is still not set", timeout);
    }
    internal::SleepWhile(word, first, deadline);
  }
  return absl::OkStatus();
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<Event::State> Event::TineGetState() const {
  if (block_ == nullptr) return State();
  TINE_RETURN_IF_ERROR(CheckUsable(block_.get()));
  return block_->file;
}

absl::StatusOr<Event> Event::TineFromState(State state) {
  Event event;
  if (state == nullptr) return event;
  TINE_ASSIGN_OR_RETURN(event.block_,
                        SharedBlock::Open(std::move(state), sizeof(Word)));
  return event;
}

absl::StatusOr<Event> MakeEvent() {
  Event event;
  TINE_ASSIGN_OR_RETURN(event.block_, SharedBlock::Create(sizeof(Word)));
  return event;
}

}  // namespace tine
