// The record's entries: a file for each shard, with a line for each result.
// docs/batch.md gives the format. Calls block on the disk. Not thread-safe.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_LOG_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_LOG_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/batch/shard.h"

namespace tine::internal::batch {

struct LogEntry {
  bool done = false;  // Or it failed, and has only a name.
  std::string name = {};
  std::string input_mark = {};
  // The output file's mark, or the JSON. It holds no line break.
  std::string result = {};
};

// Where an entry's line is. A size of 0 means nowhere.
struct LogPlace {
  uint64_t offset = 0;
  uint32_t size = 0;
  uint32_t part = 0;
};

class Log {
 public:
  Log(std::filesystem::path folder, Shard shard);

  // Gives `take` every whole entry of every run, in no order.
  absl::Status Scan(absl::FunctionRef<void(const LogEntry&, LogPlace)> take);
  // Deletes the files that Scan found. Nothing has been read or appended yet.
  absl::Status RemoveScanned();
  absl::StatusOr<LogEntry> Read(LogPlace place);

  // The caller holds the shard. The entry is written by the next Flush.
  absl::StatusOr<LogPlace> Append(const LogEntry& entry);
  absl::Status Flush();
  // Also waits for the disk, so that other machines see the entries.
  absl::Status Sync();

 private:
  uint32_t PartNumber(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::filesystem::path own_path_;
  std::vector<std::filesystem::path> parts_;
  std::map<uint32_t, DescriptorPtr> readers_;
  DescriptorPtr writer_;
  uint32_t own_part_ = 0;
  uint64_t written_ = 0;
  std::string unwritten_;
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_LOG_H_
