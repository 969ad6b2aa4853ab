// An amount of memory as people write it, such as for a flag:
//
//   ABSL_FLAG(tine::ByteSize, memory_limit, {}, "Such as 512MiB or 2G");

#ifndef TINE_LAUNCHER_PROCESS_BYTE_SIZE_H_
#define TINE_LAUNCHER_PROCESS_BYTE_SIZE_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace tine {

struct ByteSize {
  uint64_t bytes = 0;
};

// A number, perhaps with a fraction, and then perhaps K, M, G or T, in any
// case. Those are powers of 1,024, with or without "B" or "iB", as for Slurm.
bool AbslParseFlag(std::string_view text, ByteSize* size, std::string* error);
std::string AbslUnparseFlag(ByteSize size);

}  // namespace tine

#endif  // TINE_LAUNCHER_PROCESS_BYTE_SIZE_H_
