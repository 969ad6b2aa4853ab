// A file that holds one JSON array, and is whole after every write. So it needs
// no closing, and survives a crash of its process.

#ifndef TINE_LAUNCHER_INTERNAL_TRACE_TRACE_FILE_H_
#define TINE_LAUNCHER_INTERNAL_TRACE_TRACE_FILE_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// Not thread-safe. Only Create allocates.
class TraceFile {
 public:
  // In bytes, so that each fits a page.
  static constexpr size_t kLargestEvent = 4000;

  // Empties or makes the file, which will not grow past `limit` bytes or
  // `ulimit -f`. kAlreadyExists, with the file untouched, if another TraceFile
  // in any process has it.
  static absl::StatusOr<TraceFile> Create(const std::string& path,
                                          size_t limit);

  // Whether the limit was reached or a write failed. The file then ends with an
  // event that says so, and takes no more.
  bool ended() const { return ended_; }

  // `event` is a JSON object. It is in the file by the next Flush.
  void Add(std::string_view event);
  // Adds an event that marks this moment across all tracks. Neither text may
  // need escaping, or be longer than a line.
  void AddMark(const char* name, const char* cause);
  void Flush();

 private:
  TraceFile(DescriptorPtr file, size_t limit);
  void Append(std::string_view event);
  // Writes `pending_`. Returns 0, or an errno with the file as it was.
  int Write();
  void End(const char* cause);

  DescriptorPtr file_;
  size_t limit_;
  // The bytes in the file, but for the array's end.
  size_t written_ = 0;
  std::string pending_;
  bool ended_ = false;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRACE_TRACE_FILE_H_
