// Opens and reads a path that a user gave, which may turn out to be a folder, a
// pipe or a device.

#ifndef TINE_SERIALIZATION_FORMATS_INTERNAL_INPUT_FILE_H_
#define TINE_SERIALIZATION_FORMATS_INTERNAL_INPUT_FILE_H_

#include <cstddef>
#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// An open, plain file. Errors do not name its path; the caller adds that.
struct InputFile {
  // Refuses anything but a plain file that is not empty, and never waits for a
  // pipe's writer.
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  // Reads exactly `count` bytes, or reports the file as truncated.
  absl::Status ReadAt(size_t offset, size_t count, void* to) const;

  DescriptorPtr descriptor;
  size_t size = 0;
};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_FORMATS_INTERNAL_INPUT_FILE_H_
