// Which shard an input belongs to, and the locks between runs of a job.
//
// A name hashes to one of 2^32 keys, and a shard owns a range of them. It locks
// the same range of bytes in one file, so two runs conflict exactly when they
// could write the same output, whatever their numbers of shards. The kernel
// releases the locks however the process ends.
//
// They are OFD locks, which belong to one opening of the file. Older versions
// of gVisor have only those that belong to a process, so there a process may
// have one run of a job at a time.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RECORD_LOCKS_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RECORD_LOCKS_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/batch/shard.h"

namespace tine::internal::batch {

// Whether the input with this name belongs to `shard`.
bool IsInShard(std::string_view name, Shard shard);
// The same for a table's block of rows, whose key the table job works out.
bool IsKeyInShard(uint32_t key, Shard shard);
uint32_t FirstKeyOf(Shard shard);

// The locks that one run holds in the lock file. Destruction releases them all.
class JobLocks {
 public:
  // Opens or creates the lock file, and locks nothing.
  static absl::StatusOr<JobLocks> Open(const std::filesystem::path& path);

  // The record's lock is held by one run at a time, while it checks job.json or
  // merges the output. LockRecord waits for it, or for a stop signal.
  absl::Status LockRecord();
  absl::Status UnlockRecord();

  // kUnavailable if another run has locked any of the shard's keys.
  absl::Status LockShard(Shard shard);
  // Whether no other run has locked a shard. None can do so while this run
  // holds the record's lock.
  absl::StatusOr<bool> IsAlone() const;

  // kDataLoss if the lock file has been deleted, moved or replaced since Open.
  absl::Status CheckFileInPlace() const;

 private:
  // Says that this process has a lock file open, while it lives.
  class Claim;

  explicit JobLocks(std::filesystem::path path) : path_(std::move(path)) {}

  // Calls fcntl on the bytes from `begin` up to `end`, and returns the lock
  // type that it leaves in its argument, which is the answer to F_OFD_GETLK.
  absl::StatusOr<int> Control(int command, int type, uint64_t begin,
                              uint64_t end) const;

  std::filesystem::path path_;
  // Null where there are OFD locks. It must outlast `file_`.
  std::shared_ptr<Claim> claim_;
  DescriptorPtr file_;
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RECORD_LOCKS_H_
