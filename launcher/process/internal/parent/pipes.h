// The parent's ends of a child's streams that are Stdio::Pipe.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_PIPES_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_PIPES_H_

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

struct Pipes {
  // Writes what is left of `input` and closes that pipe, and meanwhile reads
  // the other two to their ends. Once `exited` is readable it takes only what
  // is there. Returns false at `deadline`, and may then be called again. Call
  // it without the reactor's lock.
  absl::StatusOr<bool> Exchange(std::string_view input, int exited,
                                Deadline deadline);

  // By the stream's number. Null if it is no pipe, or is finished with.
  std::array<DescriptorPtr, 3> ends;
  // What has been read from each, and how much of the input has been written.
  std::array<std::string, 3> text;
  size_t written = 0;
  // A copy of the whole input, if a call timed out before it was all written.
  std::string unfinished_input;
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PARENT_PIPES_H_
