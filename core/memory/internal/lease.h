// What the sender (recycler.h) and the receiver (lease_import.h) of a recycled
// buffer have in common.
//
// A recycled buffer is shared memory that carries one message's tensors, and
// that the sender reuses once nobody holds a lease on it. A lease is a shared
// flock on a second open file description of the buffer's file. The kernel
// keeps the lock while that description is open, in a socket or mapped
// anywhere, and drops it when the last holder lets go or dies. So even a
// receiver that crashes gives the buffer back.

#ifndef TINE_CORE_MEMORY_INTERNAL_LEASE_H_
#define TINE_CORE_MEMORY_INTERNAL_LEASE_H_

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/memory/internal/storage.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/fork.h"

namespace tine::internal {

// The metadata of a kLeased handle.
struct LeaseMetadata {
  // How many of the buffer's bytes are in use.
  uint64_t size = 0;
  // The process that will reuse the buffer, or 0 if none will.
  int64_t owner = 0;
  // If not 0, the receiver's writes go to pages of its own, so that the sender
  // can send the same contents again.
  uint64_t copy_on_write = 0;
};

// A kLeased handle for the buffer that `lease` is open on.
Handle LeaseHandle(const LeaseMetadata& metadata, DescriptorPtr lease);
// Sets `copy_on_write` in a handle that LeaseHandle made.
void MakeCopyOnWrite(Handle& lease);

// What IdleMemoryLimit gives, and SetIdleMemoryLimit sets.
size_t KeptBytesLimit();
void SetKeptBytesLimit(size_t bytes);

// The most bytes of buffers to keep for sending, and again for receiving. It is
// KeptBytesLimit, which the allowances may raise only while it is the default.
size_t KeptBytesBudget();

// How many of each thing this process may keep open for recycled buffers, as
// shares of its limit on descriptors (`ulimit -n`) at this moment. The
// allowances raise the first two.
struct DescriptorBudgets {
  // Buffers kept for sending, which cost one descriptor each.
  size_t kept_buffers = 0;
  // Those of them that may be in messages which wait to be sent or answered.
  size_t waiting_buffers = 0;
  // What `kept_buffers` is with no allowance. Half as many may then wait.
  size_t usual_buffers = 0;
  // Leases on its own buffers, which cost one or two each.
  size_t leases = 0;
  // Received buffers that keep their descriptor, so that they can be passed on.
  size_t received_buffers = 0;
};
DescriptorBudgets CurrentDescriptorBudgets();

// Whether one more buffer and its lease would take this process past seven
// eighths of its `ulimit -n`. An allowance can be most of the descriptors, so
// no more buffers are kept under it then.
bool FewDescriptorsAreLeft();

// Opens the file behind `fd` again. Unlike a dup, the result is a new open file
// description, whose flocks are its own.
absl::StatusOr<DescriptorPtr> Reopen(int fd, OnFork on_fork);

// A storage in a recycled buffer. It counts as private memory, but lies in
// shared pages, which a fork does not copy. So a forked child may not write it.
class LeasedStorage : public Storage {
 public:
  absl::Status CheckWritable() const override;
  // Whether it maps the pages of a buffer that arrived in a message.
  virtual bool received() const { return false; }

 protected:
  using Storage::Storage;
  bool inherited() const { return origin_.inherited(); }

 private:
  Origin origin_;
};

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_LEASE_H_
