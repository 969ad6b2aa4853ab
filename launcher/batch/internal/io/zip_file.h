// Reads the members of a zip file, which is what an .npz file is. It takes the
// 64-bit extensions, and members that are stored or deflated.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_IO_ZIP_FILE_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_IO_ZIP_FILE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal::batch {

// Past either limit, a call gives kResourceExhausted before it allocates.
inline constexpr uint64_t kMaxZipDirectoryBytes = uint64_t{256} << 20;
inline constexpr uint64_t kMaxZipMemberBytes = uint64_t{4} << 30;

// The bytes of a zip file.
struct ZipSource {
  uint64_t size;
  // Copies `count` bytes. It is never asked for any beyond `size`.
  absl::FunctionRef<absl::Status(uint64_t offset, size_t count, char* to)> read;
};

// What the zip file's directory says of one member.
struct ZipMember {
  std::string name;
  uint64_t header_offset = 0;
  uint64_t packed_size = 0;
  uint64_t size = 0;
  uint32_t crc = 0;
  uint16_t flags = 0;
  uint16_t method = 0;
};

// The members, in the directory's order. kDataLoss if the file is damaged, or
// is not a zip file.
absl::StatusOr<std::vector<ZipMember>> ReadZipDirectory(
    const ZipSource& source);

// The member's bytes, as a uint8 tensor. kDataLoss unless they have its size
// and CRC; kUnimplemented if it is encrypted, or compressed in another way.
absl::StatusOr<Tensor> ReadZipMember(const ZipSource& source,
                                     const ZipMember& member);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_IO_ZIP_FILE_H_
