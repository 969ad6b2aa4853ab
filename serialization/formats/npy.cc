#include "tine/serialization/formats/npy.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/formats/internal/diagnosis.h"
#include "tine/serialization/formats/internal/elements.h"
#include "tine/serialization/formats/internal/input_file.h"
#include "tine/serialization/formats/internal/npy_header.h"
#include "tine/serialization/formats/internal/npy_rows.h"

namespace tine {
namespace {

using internal::kNpyMagic;
using internal::NpyArray;
using internal::NpyHeader;
using internal::Truncated;

// After the magic come two bytes of version, then the header's length.
constexpr size_t kLengthOffset = kNpyMagic.size() + 2;

// A file or a string. A file is read, not mapped, so that one being written
// meanwhile gives an error and not SIGBUS.
struct Source {
  // Up to `count` bytes.
  absl::StatusOr<std::string> Text(size_t offset, size_t count) const {
    std::string text(std::min(count, size - offset), '\0');
    TINE_RETURN_IF_ERROR(read(offset, text.size(), text.data()));
    return text;
  }

  size_t size;
  absl::FunctionRef<absl::Status(size_t offset, size_t count, void* to)> read;
};

struct Range {
  size_t begin;
  size_t end;
};

absl::StatusOr<Range> FindHeader(std::string_view start, size_t file_size) {
  if (start.empty() ||
      !kNpyMagic.starts_with(start.substr(0, kNpyMagic.size()))) {
    TINE_RETURN_IF_ERROR(internal::RefuseOtherKinds(start));
    return absl::DataLossError(
        absl::StrCat("This is not an .npy file. It starts ",
                     internal::Excerpt(start.substr(0, 40))));
  }
  if (file_size < kLengthOffset) return Truncated(file_size, kLengthOffset);
  const int major = static_cast<uint8_t>(start[kNpyMagic.size()]);
  const int minor = static_cast<uint8_t>(start[kNpyMagic.size() + 1]);
  if (major < 1 || major > 3 || minor != 0) {
    return absl::DataLossError(absl::StrCat("The .npy version is ", major, ".",
                                            minor, ", not 1.0, 2.0 or 3.0"));
  }
  const size_t begin = kLengthOffset + (major == 1 ? 2 : 4);
  if (file_size < begin) return Truncated(file_size, begin);
  uint32_t length = 0;
  std::memcpy(&length, &start[kLengthOffset], begin - kLengthOffset);
  if (length > kMaxNpyHeaderBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("A header of ", length, " bytes is past the limit of ",
                     kMaxNpyHeaderBytes, ", which no array of numbers needs"));
  }
  if (file_size < begin + length) return Truncated(file_size, begin + length);
  return Range{begin, begin + length};
}

absl::Status CheckEndsAt(const Source& source, size_t end) {
  if (source.size == end) return absl::OkStatus();
  if (source.size < end) return Truncated(source.size, end);
  TINE_ASSIGN_OR_RETURN(const std::string next,
                        source.Text(end, kNpyMagic.size()));
  if (next == kNpyMagic) {
    return absl::DataLossError(
        "The file holds several arrays. Save each to a file of its own");
  }
  return absl::DataLossError(
      absl::StrCat("The file has ", source.size - end,
                   " bytes after its array. Download or write it again"));
}

void SwapBytes(const Tensor& tensor) {
  auto* bytes = static_cast<std::byte*>(tensor.raw_data());
  const size_t width = DTypeSize(tensor.dtype());
  const size_t size = tensor.nbytes();
  for (size_t at = 0; at < size; at += width) {
    std::reverse(bytes + at, bytes + at + width);
  }
}

absl::StatusOr<Tensor> ReverseDimensions(const Tensor& tensor) {
  std::vector<int> order(tensor.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  TINE_ASSIGN_OR_RETURN(const Tensor view, tensor.Permute(order));
  return view.Contiguous();
}

absl::StatusOr<NpyArray> FindArray(const Source& source) {
  TINE_ASSIGN_OR_RETURN(const std::string start,
                        source.Text(0, internal::kDiagnosisBytes));
  TINE_ASSIGN_OR_RETURN(const Range range, FindHeader(start, source.size));
  TINE_ASSIGN_OR_RETURN(const std::string text,
                        source.Text(range.begin, range.end - range.begin));
  TINE_ASSIGN_OR_RETURN(NpyHeader header, internal::ParseNpyHeader(text));
  TINE_ASSIGN_OR_RETURN(const size_t bytes,
                        internal::DenseBytes(header.dtype, header.shape));
  TINE_RETURN_IF_ERROR(CheckEndsAt(source, range.end + bytes));
  return NpyArray{std::move(header), range.end};
}

// The tensor for an array whose elements `fill` copies as the file has them.
absl::StatusOr<Tensor> MakeTensor(
    NpyHeader header,
    absl::FunctionRef<absl::Status(char* to, size_t bytes)> fill) {
  if (header.fortran_order) std::ranges::reverse(header.shape);
  TINE_ASSIGN_OR_RETURN(Tensor tensor,
                        Tensor::Empty(header.shape, {.dtype = header.dtype}));
  TINE_RETURN_IF_ERROR(
      fill(static_cast<char*>(tensor.raw_data()), tensor.nbytes()));
  if (header.big_endian) SwapBytes(tensor);
  if (header.dtype == DType::kBool) {
    internal::NormalizeBools(tensor.raw_data(), tensor.nbytes());
  }
  if (header.fortran_order) return ReverseDimensions(tensor);
  return tensor;
}

absl::StatusOr<Tensor> Decode(const Source& source) {
  TINE_ASSIGN_OR_RETURN(const NpyArray array, FindArray(source));
  return MakeTensor(array.header, [&](char* to, size_t bytes) {
    return source.read(array.offset, bytes, to);
  });
}

absl::StatusOr<Tensor> DecodeFile(const std::filesystem::path& path) {
  TINE_ASSIGN_OR_RETURN(const internal::InputFile file,
                        internal::InputFile::Open(path));
  const auto read = [&](size_t offset, size_t count, void* to) {
    return file.ReadAt(offset, count, to);
  };
  return Decode({file.size, read});
}

absl::Status Encode(const Tensor& tensor, internal::ByteSink sink) {
  TINE_ASSIGN_OR_RETURN(
      const std::string start,
      internal::EncodeNpyStart(tensor.dtype(), tensor.shape()));
  TINE_RETURN_IF_ERROR(sink(start));
  return internal::WriteElements(tensor, sink);
}

}  // namespace

absl::StatusOr<NpyArray> internal::FindNpyArray(const InputFile& file) {
  const auto read = [&](size_t offset, size_t count, void* to) {
    return file.ReadAt(offset, count, to);
  };
  return FindArray({file.size, read});
}

absl::StatusOr<Tensor> internal::ReadNpyRows(const InputFile& file,
                                             const NpyArray& array,
                                             int64_t first, int64_t count) {
  NpyHeader part = array.header;
  const int64_t all_rows = std::exchange(part.shape[0], count);
  return MakeTensor(part, [&](char* to, size_t bytes) {
    // The rows are one run of the file or, in Fortran order, a run for each of
    // a row's elements.
    const size_t step =
        part.fortran_order ? DTypeSize(part.dtype) : bytes / count;
    const size_t run = step * count;
    for (size_t i = 0; i * run < bytes; ++i) {
      TINE_RETURN_IF_ERROR(file.ReadAt(
          array.offset + (i * all_rows + first) * step, run, to + i * run));
    }
    return absl::OkStatus();
  });
}

// Version 1.0, whose header has room for any tensor's shape.
absl::StatusOr<std::string> internal::EncodeNpyStart(DType dtype, Dims shape) {
  TINE_ASSIGN_OR_RETURN(std::string header, EncodeNpyHeader(dtype, shape));
  constexpr size_t kDataAlignment = 64;
  const size_t used = kLengthOffset + 2 + header.size();
  header.append(kDataAlignment - 1 - used % kDataAlignment, ' ');
  header += '\n';
  const std::string version_and_length = {
      1, 0, static_cast<char>(header.size() & 0xff),
      static_cast<char>(header.size() >> 8)};
  return absl::StrCat(kNpyMagic, version_and_length, header);
}

absl::StatusOr<Tensor> ReadNpy(const std::filesystem::path& path) try {
  absl::StatusOr<Tensor> tensor = DecodeFile(path);
  if (tensor.ok()) return tensor;
  return internal::WithContext(tensor.status(),
                               internal::Printable(path.native()));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<Tensor> ParseNpy(std::string_view bytes) try {
  const auto read = [&](size_t offset, size_t count, void* to) {
    bytes.copy(static_cast<char*>(to), count, offset);
    return absl::OkStatus();
  };
  return Decode({bytes.size(), read});
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::Status WriteNpy(const std::filesystem::path& path,
                      const Tensor& tensor) try {
  TINE_ASSIGN_OR_RETURN(internal::AtomicFile file,
                        internal::AtomicFile::Create(path));
  TINE_RETURN_IF_ERROR(Encode(
      tensor, [&](std::string_view bytes) { return file.Write(bytes); }));
  return std::move(file).Commit();
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<std::string> EncodeNpy(const Tensor& tensor) try {
  std::string result;
  TINE_RETURN_IF_ERROR(Encode(tensor, [&](std::string_view bytes) {
    result.append(bytes);
    return absl::OkStatus();
  }));
  return result;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

}  // namespace tine
