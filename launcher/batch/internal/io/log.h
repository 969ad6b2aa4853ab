// The record's entries: a file for each shard, with a line for each result.
// docs/batch.md gives the format. Calls block on the disk. Not thread-safe.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_LOG_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_LOG_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/batch/shard.h"

namespace tine::internal::batch {

// The name of the record's folder inside an output folder.
inline constexpr std::string_view kRecordName = ".tine-batch";
// The file in the record's folder that shows that a job has begun there.
inline constexpr std::string_view kJobFileName = "job.json";

// The record's folder for an output that is one file: ".NAME.tine-batch".
std::filesystem::path RecordFolderBeside(const std::filesystem::path& file);

// One line of a log.
struct LogEntry {
  bool done = false;  // False for a failure, which has only a name.
  std::string name = {};
  // Identifies the contents of the input. It holds no tab or line break.
  std::string input_fingerprint = {};
  // The output file's fingerprint, or the JSON. It holds no line break.
  std::string result = {};
};

// Where an entry's line is stored. A size of 0 means that there is no entry.
struct LogLocation {
  uint64_t offset = 0;
  uint32_t size = 0;
  uint32_t part = 0;  // Which file, as an index into Log::parts_.
};

// Reads all shards' files in a record's folder, and appends to one shard's.
class Log {
 public:
  Log(std::filesystem::path folder, Shard shard);

  // Gives `take` every whole entry of every run, in no order.
  absl::Status Scan(absl::FunctionRef<void(const LogEntry&, LogLocation)> take);
  // Deletes the files that Scan found. Call it only before any Read or Append.
  absl::Status RemoveScanned();
  // The entry at a location from Scan, or from an Append that has been flushed.
  absl::StatusOr<LogEntry> Read(LogLocation location);

  // Buffers an entry for the next Flush. The caller holds the shard's lock.
  absl::StatusOr<LogLocation> Append(const LogEntry& entry);
  absl::Status Flush();
  // Flushes, and waits for the disk, so that other machines see the entries.
  absl::Status Sync();

 private:
  // The index of `path` in `parts_`, to which it is added if it is new.
  uint32_t PartNumber(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::filesystem::path own_path_;
  std::vector<std::filesystem::path> parts_;
  std::map<uint32_t, DescriptorPtr> readers_;  // By part.
  DescriptorPtr writer_;
  uint32_t own_part_ = 0;
  uint64_t written_ = 0;  // The size of this shard's file.
  std::string unwritten_;
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_LOG_H_
