// Owns the file descriptors that tine holds. Each is registered in a table, so
// that a forked child closes those that it must not keep.

#ifndef TINE_CORE_OS_INTERNAL_DESCRIPTOR_H_
#define TINE_CORE_OS_INTERNAL_DESCRIPTOR_H_

#include <fcntl.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/fork.h"

namespace tine::internal {

// What a forked child does with its copy of a descriptor.
enum class OnFork : uint8_t {
  // Closes it. For sockets, pipes and leases, where a stray copy would keep the
  // other side from noticing that the real holder has closed it or died.
  kClose,
  // Keeps it. For the memory behind tensors, which the child can still send.
  kKeep,
};

class Descriptor;
using DescriptorPtr = std::shared_ptr<Descriptor>;
using DescriptorPair = std::array<DescriptorPtr, 2>;

// An owned, close-on-exec descriptor, never 0, 1 or 2.
class Descriptor {
 public:
  // Calls `open`, which returns a descriptor or sets errno, while no thread can
  // fork. `action` completes "Cannot ..." in the error.
  static absl::StatusOr<DescriptorPtr> Open(OnFork on_fork,
                                            std::string_view action,
                                            absl::FunctionRef<int()> open);
  static absl::StatusOr<DescriptorPtr> Duplicate(OnFork on_fork, int fd);
  // Opens the file of `fd` again, through /proc. Unlike a duplicate, the result
  // has locks and status flags of its own. `flags` are those of open.
  static absl::StatusOr<DescriptorPtr> Reopen(OnFork on_fork,
                                              std::string_view action, int fd,
                                              int flags = O_RDWR);
  // Takes ownership of `fd`, even if it throws std::bad_alloc. It must have
  // been opened while `guard` was held, or a fork in between could have leaked
  // it.
  static DescriptorPtr Adopt(const ForkGuard& guard, OnFork on_fork, int fd);

  // The descriptors of a pair are OnFork::kClose. A pipe is {read end, write
  // end}.
  static absl::StatusOr<DescriptorPair> MakeSocketPair();
  static absl::StatusOr<DescriptorPair> MakePipe();

  // Frees the number `fd`: if one of tine's descriptors has it, that one moves
  // to a number of at least `floor`. Call it only in a new child, which has one
  // thread.
  static absl::Status Vacate(int fd, int floor);
  // Like fork(), but the child keeps the descriptors in `spared` open. The
  // children of other threads that fork meanwhile still close them.
  static pid_t ForkSparing(std::initializer_list<Descriptor*> spared);
  // Whether `fd` is one of tine's.
  static bool IsHeld(int fd);

  Descriptor(const ForkGuard& guard, OnFork on_fork, int fd);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  // The descriptor's number, or -1 in a forked child that has closed it.
  int get() const {
    return on_fork_ == OnFork::kClose && origin_.inherited() ? -1 : fd_;
  }

  // Changes what later forks do with this descriptor. Do not call it while
  // other threads use this object.
  void set_on_fork(OnFork on_fork);

 private:
  void Register(const ForkGuard& guard);
  void Unregister(const ForkGuard& guard) const;

  int fd_;
  OnFork on_fork_;
  Origin origin_;
};

// The path in /proc that leads to the file of `fd`.
std::string ProcPathOf(int fd);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_DESCRIPTOR_H_
