// A count of permits for processes, which reports a holder that dies.
//
//   absl::Status Download(tine::Semaphore connections, std::string url) {
//     absl::StatusOr<tine::SemaphorePermit> permit = connections.Acquire();
//     if (!permit.ok()) return permit.status();
//     return Fetch(url);
//   }

#ifndef TINE_LAUNCHER_GROUP_SEMAPHORE_H_
#define TINE_LAUNCHER_GROUP_SEMAPHORE_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/launcher/group/internal/private_hooks.h"
#include "tine/serialization/codec.h"

namespace tine {

namespace internal {
class Descriptor;
class Permits;
}  // namespace internal

inline constexpr int kMaxSemaphoreCount = 1024;

// Holds one permit until it is destroyed, which any thread of the process may
// do. It cannot be sent, and a forked child's copy holds nothing.
class [[nodiscard]] SemaphorePermit {
 public:
  SemaphorePermit(SemaphorePermit&& other) noexcept = default;
  SemaphorePermit& operator=(SemaphorePermit&& other) noexcept;
  ~SemaphorePermit();

 private:
  friend class Semaphore;
  SemaphorePermit(std::shared_ptr<internal::Permits> permits, uint32_t index)
      : permits_(std::move(permits)), index_(index) {}

  std::shared_ptr<internal::Permits> permits_;
  uint32_t index_;
};

// Copies are the same semaphore, and it can be sent. It counts threads too, and
// serves waiters in no particular order.
class Semaphore {
 public:
  // Empty; every call fails.
  Semaphore() = default;

  // Blocks until the caller has a permit; a zero timeout only tries. Errors:
  //   kAborted: a holder died, and what it used may be half changed. Every
  //     Acquire fails so, even if permits are free, until someone calls
  //     Recover.
  //   kDeadlineExceeded: `timeout` passed.
  absl::StatusOr<SemaphorePermit> Acquire(
      absl::Duration timeout = absl::InfiniteDuration()) const;
  // Acquire, but it succeeds after a holder's death, and frees the permits of
  // all dead holders. Others may then take any permit but the caller's, so
  // first repair whatever they would use.
  absl::StatusOr<SemaphorePermit> Recover(
      absl::Duration timeout = absl::InfiniteDuration()) const;

 private:
  friend absl::StatusOr<Semaphore> MakeSemaphore(int count);
  friend struct internal::PrivateHooks<Semaphore>;

  using State = std::pair<std::shared_ptr<internal::Descriptor>, int>;
  absl::StatusOr<State> TineGetState() const;
  static absl::StatusOr<Semaphore> TineFromState(State state);
  absl::StatusOr<SemaphorePermit> Take(absl::Duration timeout,
                                       bool recover) const;

  std::shared_ptr<internal::Permits> permits_;
};

// A semaphore with `count` free permits, from 1 to kMaxSemaphoreCount.
absl::StatusOr<Semaphore> MakeSemaphore(int count);

template <>
struct Codec<Semaphore> : internal::PrivateHooks<Semaphore> {};

}  // namespace tine

#endif  // TINE_LAUNCHER_GROUP_SEMAPHORE_H_
