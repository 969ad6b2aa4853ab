#include "tine/launcher/batch/internal/io/zip_file.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "zlib.h"

namespace tine::internal::batch {
namespace {

// Each kind of record has a signature and a part of fixed size. PKWARE's
// APPNOTE.TXT, section 4.3, gives the offsets of their fields.
struct RecordKind {
  std::string_view signature;
  size_t size;

  bool Starts(std::string_view bytes) const {
    return bytes.size() >= size && bytes.starts_with(signature);
  }
};
constexpr RecordKind kMemberHeader = {"PK\3\4", 30};
constexpr RecordKind kDirectoryEntry = {"PK\1\2", 46};
constexpr RecordKind kEnd = {"PK\5\6", 22};
constexpr RecordKind kEnd64 = {"PK\6\6", 56};
constexpr RecordKind kEnd64Locator = {"PK\6\7", 20};

constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;

// The little-endian number at `offset`, which the caller knows to be in range.
template <typename T>
T Field(std::string_view record, size_t offset) {
  T value = 0;
  std::memcpy(&value, record.data() + offset, sizeof(value));
  return value;
}

absl::Status Damaged(std::string_view what) {
  return absl::DataLossError(absl::StrCat("The zip file is damaged: ", what,
                                          ". Download or write it again"));
}

absl::Status CheckInFile(const ZipSource& source, uint64_t offset,
                         uint64_t count) {
  if (offset <= source.size && count <= source.size - offset) {
    return absl::OkStatus();
  }
  return Damaged("a part of it lies beyond its end");
}

absl::StatusOr<std::string> ReadBytes(const ZipSource& source, uint64_t offset,
                                      uint64_t count) {
  TINE_RETURN_IF_ERROR(CheckInFile(source, offset, count));
  std::string bytes(count, '\0');
  TINE_RETURN_IF_ERROR(source.read(offset, count, bytes.data()));
  return bytes;
}

struct Directory {
  uint64_t members;
  uint64_t size;
  uint64_t offset;
};

absl::StatusOr<Directory> FindDirectory(const ZipSource& source) {
  // The end record is last, but for a comment of up to 65,535 bytes.
  const uint64_t tail_size =
      std::min<uint64_t>(source.size, kEnd64Locator.size + kEnd.size + 0xffff);
  TINE_ASSIGN_OR_RETURN(const std::string tail_bytes,
                        ReadBytes(source, source.size - tail_size, tail_size));
  const std::string_view tail = tail_bytes;
  const size_t at = tail.size() < kEnd.size
                        ? tail.npos
                        : tail.rfind(kEnd.signature, tail.size() - kEnd.size);
  if (at == tail.npos) {
    return absl::DataLossError(
        "This is not a zip file, as numpy.savez writes, or it is truncated. "
        "Download or write it again");
  }
  if (at < kEnd64Locator.size ||
      !kEnd64Locator.Starts(tail.substr(at - kEnd64Locator.size))) {
    const std::string_view end = tail.substr(at);
    return Directory{.members = Field<uint16_t>(end, 10),
                     .size = Field<uint32_t>(end, 12),
                     .offset = Field<uint32_t>(end, 16)};
  }
  const auto offset = Field<uint64_t>(tail.substr(at - kEnd64Locator.size), 8);
  TINE_ASSIGN_OR_RETURN(const std::string end,
                        ReadBytes(source, offset, kEnd64.size));
  if (!kEnd64.Starts(end)) return Damaged("its 64-bit end record is missing");
  return Directory{.members = Field<uint64_t>(end, 32),
                   .size = Field<uint64_t>(end, 40),
                   .offset = Field<uint64_t>(end, 48)};
}

// A 32-bit field that is all ones has its value among the entry's extra fields.
absl::Status ReadWideFields(std::string_view extras, ZipMember& member) {
  constexpr uint16_t kZip64Id = 1;
  constexpr size_t kIdAndSize = 4;
  std::string_view values;
  while (extras.size() >= kIdAndSize) {
    const std::string_view body =
        extras.substr(kIdAndSize, Field<uint16_t>(extras, 2));
    if (Field<uint16_t>(extras, 0) == kZip64Id) values = body;
    extras.remove_prefix(kIdAndSize + body.size());
  }
  for (uint64_t* field :
       {&member.size, &member.packed_size, &member.header_offset}) {
    if (*field != std::numeric_limits<uint32_t>::max()) continue;
    if (values.size() < sizeof(*field)) return Damaged("a size is missing");
    *field = Field<uint64_t>(values, 0);
    values.remove_prefix(sizeof(*field));
  }
  return absl::OkStatus();
}

// Removes one entry from the start of `rest`.
absl::StatusOr<ZipMember> TakeEntry(std::string_view& rest) {
  if (!kDirectoryEntry.Starts(rest)) return Damaged("its directory is garbled");
  const size_t name_end = kDirectoryEntry.size + Field<uint16_t>(rest, 28);
  const size_t extras_end = name_end + Field<uint16_t>(rest, 30);
  const size_t end = extras_end + Field<uint16_t>(rest, 32);
  if (end > rest.size()) return Damaged("its directory is cut short");
  ZipMember member{.name = std::string(
                       rest.substr(0, name_end).substr(kDirectoryEntry.size)),
                   .header_offset = Field<uint32_t>(rest, 42),
                   .packed_size = Field<uint32_t>(rest, 20),
                   .size = Field<uint32_t>(rest, 24),
                   .crc = Field<uint32_t>(rest, 16),
                   .flags = Field<uint16_t>(rest, 8),
                   .method = Field<uint16_t>(rest, 10)};
  TINE_RETURN_IF_ERROR(
      ReadWideFields(rest.substr(name_end, extras_end - name_end), member));
  rest.remove_prefix(end);
  return member;
}

absl::Status CheckReadable(const ZipMember& member) {
  constexpr uint16_t kEncryptedFlag = 1;
  if ((member.flags & kEncryptedFlag) != 0 ||
      (member.method != kStored && member.method != kDeflated)) {
    return absl::UnimplementedError(
        "It is encrypted, or compressed by a method other than deflate. Save "
        "it with numpy.savez or numpy.savez_compressed");
  }
  if (member.size > kMaxZipMemberBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("Its ", member.size, " bytes are past the limit of ",
                     kMaxZipMemberBytes, ". Save it as an .npy file"));
  }
  // Deflate cannot shrink anything by more than this.
  constexpr uint64_t kMaxRatio = 1032;
  if (member.method == kStored ? member.size != member.packed_size
                               : member.size / kMaxRatio > member.packed_size) {
    return Damaged("a member's sizes do not fit together");
  }
  return absl::OkStatus();
}

// Inflates the member, whose bytes start at `offset`, into its size at `to`.
absl::Status Inflate(const ZipSource& source, const ZipMember& member,
                     uint64_t offset, Bytef* to) {
  z_stream stream{};
  // Negative for a stream with no header of zlib's own.
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) {
    return absl::ResourceExhaustedError("There is no memory to inflate it");
  }
  const std::unique_ptr<z_stream, int (*)(z_stream*)> end(&stream, &inflateEnd);
  constexpr uint64_t kPieceBytes = 256 << 10;
  std::vector<char> piece(std::min(member.packed_size, kPieceBytes));
  stream.next_out = to;
  int result = Z_OK;
  while (result == Z_OK) {
    if (stream.avail_in == 0) {
      stream.avail_in =
          std::min(member.packed_size - stream.total_in, kPieceBytes);
      stream.next_in = reinterpret_cast<Bytef*>(piece.data());
      TINE_RETURN_IF_ERROR(
          source.read(offset + stream.total_in, stream.avail_in, piece.data()));
    }
    stream.avail_out = std::min<uint64_t>(member.size - stream.total_out,
                                          std::numeric_limits<uInt>::max());
    // Z_BUF_ERROR ends the loop if the input or the room for output runs out.
    result = inflate(&stream, Z_NO_FLUSH);
  }
  if (result != Z_STREAM_END || stream.total_out != member.size) {
    return Damaged("a member does not inflate to its size");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<ZipMember>> ReadZipDirectory(
    const ZipSource& source) {
  TINE_ASSIGN_OR_RETURN(const Directory directory, FindDirectory(source));
  if (directory.size > kMaxZipDirectoryBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("The zip file's directory of ", directory.size,
                     " bytes is past the limit of ", kMaxZipDirectoryBytes,
                     ". Split it into a folder of several files"));
  }
  TINE_ASSIGN_OR_RETURN(const std::string bytes,
                        ReadBytes(source, directory.offset, directory.size));
  std::vector<ZipMember> members;
  for (std::string_view rest = bytes; !rest.empty();) {
    TINE_ASSIGN_OR_RETURN(members.emplace_back(), TakeEntry(rest));
  }
  // Some writers let the count overflow its 16 bits.
  if (static_cast<uint16_t>(members.size()) !=
      static_cast<uint16_t>(directory.members)) {
    return Damaged("its directory lacks some members");
  }
  return members;
}

absl::StatusOr<Tensor> ReadZipMember(const ZipSource& source,
                                     const ZipMember& member) {
  TINE_RETURN_IF_ERROR(CheckReadable(member));
  TINE_ASSIGN_OR_RETURN(
      const std::string header,
      ReadBytes(source, member.header_offset, kMemberHeader.size));
  if (!kMemberHeader.Starts(header)) return Damaged("a member has no header");
  // The header repeats the name, which guards the directory's copy of it.
  const uint64_t name_offset = member.header_offset + kMemberHeader.size;
  TINE_ASSIGN_OR_RETURN(
      const std::string name,
      ReadBytes(source, name_offset, Field<uint16_t>(header, 26)));
  if (name != member.name) return Damaged("a member has two names");
  const uint64_t offset =
      name_offset + name.size() + Field<uint16_t>(header, 28);
  TINE_RETURN_IF_ERROR(CheckInFile(source, offset, member.packed_size));

  // One byte more, since zlib takes no null pointer even for no output.
  const auto size = static_cast<int64_t>(member.size);
  TINE_ASSIGN_OR_RETURN(const Tensor buffer,
                        Tensor::Empty({size + 1}, {.dtype = DType::kUInt8}));
  auto* const bytes = static_cast<Bytef*>(buffer.raw_data());
  TINE_RETURN_IF_ERROR(
      member.method == kStored
          ? source.read(offset, member.size, reinterpret_cast<char*>(bytes))
          : Inflate(source, member, offset, bytes));
  if (crc32_z(0, bytes, member.size) != member.crc) {
    return Damaged("a member fails its checksum");
  }
  return buffer.Slice(0, 0, size);
}

}  // namespace tine::internal::batch
