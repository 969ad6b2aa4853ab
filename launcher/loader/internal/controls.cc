#include "tine/launcher/loader/internal/controls.h"

#include <atomic>
#include <utility>

#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// The words are two rings: the latest runs that were abandoned, and the latest
// claims on tickets. What falls out of either only costs a needless batch.
constexpr uint64_t kRuns = 16;
constexpr uint64_t kClaims = 496;

std::atomic_ref<uint64_t> Word(const Tensor& words, uint64_t index) {
  return std::atomic_ref(static_cast<uint64_t*>(words.raw_data())[index]);
}

// A claim is twice the ticket if the worker made it, and one more if the parent
// did. Makes `claim` unless its ticket or a later one has one, and returns the
// claim that stands.
uint64_t Claim(const Tensor& words, uint64_t claim) {
  const std::atomic_ref word = Word(words, kRuns + claim / 2 % kClaims);
  uint64_t standing = word.load();
  while (standing / 2 < claim / 2) {
    if (word.compare_exchange_weak(standing, claim)) return claim;
  }
  return standing;
}

}  // namespace

absl::StatusOr<Controls> Controls::Make() {
  TINE_ASSIGN_OR_RETURN(
      Tensor words, Tensor::Zeros({kRuns + kClaims},
                                  {.dtype = DType::kUInt64, .shared = true}));
  return Controls{std::move(words)};
}

void Controls::Abandon(uint64_t run) const { Word(words, run % kRuns) = run; }

bool Controls::IsAbandoned(uint64_t run) const {
  return Word(words, run % kRuns) == run;
}

bool Controls::Begin(uint64_t ticket) const {
  return Claim(words, 2 * ticket) != 2 * ticket + 1;
}

bool Controls::Withdraw(uint64_t ticket) const {
  return Claim(words, 2 * ticket + 1) == 2 * ticket + 1;
}

}  // namespace tine::internal
