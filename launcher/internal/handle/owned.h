// How a public handle holds its state, so that a copy inherited by fork is
// inert.

#ifndef TINE_LAUNCHER_INTERNAL_HANDLE_OWNED_H_
#define TINE_LAUNCHER_INTERNAL_HANDLE_OWNED_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "tine/core/os/internal/fork.h"

namespace tine::internal {

// Keeps `state` for ever. A forked child must not destroy what it inherited,
// since another thread of the parent may have been changing it at the fork.
void Abandon(std::shared_ptr<void> state);

// A pointer to a handle's state. It counts as empty once it is moved from, and
// in any process that inherited it by fork.
template <typename State>
class Owned {
 public:
  Owned() = default;
  explicit Owned(std::shared_ptr<State> state) : state_(std::move(state)) {}
  Owned(Owned&&) noexcept = default;
  Owned& operator=(Owned&& other) noexcept {
    std::swap(state_, other.state_);
    std::swap(origin_, other.origin_);
    return *this;
  }
  ~Owned() {
    if (state_ && origin_.inherited()) Abandon(std::move(state_));
  }

  explicit operator bool() const { return state_ && !origin_.inherited(); }
  // Null if it is empty.
  State* get() const { return *this ? state_.get() : nullptr; }
  State* operator->() const { return state_.get(); }
  State& operator*() const { return *state_; }
  const std::shared_ptr<State>& shared() const { return state_; }

 private:
  std::shared_ptr<State> state_;
  Origin origin_;
};

// The error of every call on an empty handle.
absl::Status InertHandleError();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_HANDLE_OWNED_H_
