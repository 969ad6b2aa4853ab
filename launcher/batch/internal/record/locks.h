// Which shard an input belongs to, and keeping runs out of each other's way.
//
// A name hashes to one of 2^32 keys, and a shard owns a range of them. It locks
// the same range of bytes in one file, so two runs conflict exactly when they
// could write the same output, whatever their numbers of shards. The kernel
// releases the locks however the process ends.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RECORD_LOCKS_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RECORD_LOCKS_H_

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/batch/shard.h"

namespace tine::internal::batch {

bool IsInShard(std::string_view name, Shard shard);

class JobLocks {
 public:
  static absl::StatusOr<JobLocks> Open(const std::filesystem::path& path);

  // One run at a time has the turn, to begin or to end. Taking it blocks.
  absl::Status TakeTurn();
  absl::Status EndTurn();

  // kUnavailable if another run holds any of the shard.
  absl::Status Claim(Shard shard);
  // Whether no other run holds a shard. That stays so during the turn.
  absl::StatusOr<bool> IsAlone() const;

 private:
  JobLocks(std::filesystem::path path, DescriptorPtr file)
      : path_(std::move(path)), file_(std::move(file)) {}

  // Gives the type that fcntl leaves.
  absl::StatusOr<int> Control(int command, int type, uint64_t begin,
                              uint64_t end) const;

  std::filesystem::path path_;
  DescriptorPtr file_;
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RECORD_LOCKS_H_
