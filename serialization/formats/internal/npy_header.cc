#include "tine/serialization/formats/internal/npy_header.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/formats/internal/diagnosis.h"

namespace tine::internal {
namespace {

struct TypeCode {
  DType dtype;
  std::string_view code;
};

constexpr TypeCode kTypeCodes[] = {
    {DType::kFloat16, "f2"}, {DType::kFloat32, "f4"}, {DType::kFloat64, "f8"},
    {DType::kInt8, "i1"},    {DType::kInt16, "i2"},   {DType::kInt32, "i4"},
    {DType::kInt64, "i8"},   {DType::kUInt8, "u1"},   {DType::kUInt16, "u2"},
    {DType::kUInt32, "u4"},  {DType::kUInt64, "u8"},  {DType::kBool, "b1"},
};

// The other spellings that numpy.dtype takes, which writers other than NumPy
// use. C's types have the sizes that they have on 64-bit Linux.
constexpr std::pair<std::string_view, std::string_view> kAliases[] = {
    {"f2", "e half float16"},
    {"f4", "f single float32"},
    {"f8", "d double float float_ float64"},
    {"i1", "b byte int8"},
    {"i2", "h short int16"},
    {"i4", "i intc int32"},
    {"i8", "l q n p int int_ intp long longlong int64"},
    {"u1", "B ubyte uint8"},
    {"u2", "H ushort uint16"},
    {"u4", "I uintc uint32"},
    {"u8", "L Q N P uint uintp ulong ulonglong uint64"},
    {"b1", "? bool bool_"},
    {"O", "object object_"},
    {"U", "str str_ bytes bytes_"},
    {"c", "F D G"},
};

std::string_view CanonicalCode(std::string_view spelling) {
  if (spelling.starts_with("datetime64") ||
      spelling.starts_with("timedelta64")) {
    return "M";
  }
  for (const auto& [code, aliases] : kAliases) {
    for (const std::string_view alias : absl::StrSplit(aliases, ' ')) {
      if (alias == spelling) return code;
    }
  }
  return spelling;
}

std::string_view DescribeUnsupported(std::string_view code) {
  switch (code.empty() ? '\0' : code[0]) {
    case 'O':
      return "an object array, which is a pickle inside. Save rows of unequal "
             "length as separate arrays, and numbers with astype('float32')";
    case 'U':
    case 'S':
      return "an array of strings. Save numbers";
    case 'c':
      return "an array of complex numbers. Save the two parts as floats";
    case 'M':
    case 'm':
      return "an array of dates or durations. Save it with astype('int64')";
    case 'V':
      return "an array of raw bytes, which is how NumPy saves bfloat16 and "
             "float8. Use safetensors, or astype('float32')";
    default:
      return "an array of an unsupported type. Save it with astype('float64')";
  }
}

// Reads the part of Python's syntax that a header of a plain array can use.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<NpyHeader> Parse() {
    if (!Take("{")) return Expected("a dict");
    std::set<std::string_view> keys;
    while (!Take("}")) {
      TINE_ASSIGN_OR_RETURN(const std::string_view key, TakeString());
      if (!keys.insert(key).second) return Expected("each key once");
      if (!Take(":")) return Expected("a colon");
      TINE_RETURN_IF_ERROR(TakeValue(key));
      if (!Take(",") && !NextIs("}")) return Expected("a comma");
    }
    if (keys.size() != 3) return Expected("descr, fortran_order and shape");
    SkipSpace();
    if (!rest_.empty()) return Expected("nothing after the dict");
    return header_;
  }

 private:
  void SkipSpace() { rest_ = absl::StripLeadingAsciiWhitespace(rest_); }

  bool NextIs(std::string_view token) {
    SkipSpace();
    return rest_.starts_with(token);
  }

  bool Take(std::string_view token) {
    SkipSpace();
    return absl::ConsumePrefix(&rest_, token);
  }

  absl::Status Expected(std::string_view what) const {
    return absl::DataLossError(
        absl::StrCat("The .npy header is malformed: expected ", what, " at ",
                     Excerpt(absl::StripTrailingAsciiWhitespace(rest_))));
  }

  absl::StatusOr<std::string_view> TakeString() {
    // Python 2 marks its text with u, and Python 3 its bytes with b.
    if (NextIs("u") || NextIs("b")) rest_.remove_prefix(1);
    if (!NextIs("'") && !NextIs("\"")) return Expected("a string");
    const size_t end = rest_.find(rest_[0], 1);
    if (end == std::string_view::npos) return Expected("a whole string");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  absl::Status TakeValue(std::string_view key) {
    if (key == "descr") return TakeType();
    if (key == "shape") return TakeShape();
    if (key != "fortran_order") return Expected("no other key");
    header_.fortran_order = Take("True");
    if (header_.fortran_order || Take("False")) return absl::OkStatus();
    return Expected("True or False");
  }

  absl::Status TakeType() {
    if (NextIs("[")) {
      return absl::UnimplementedError(
          "This is a structured array. Save each field as an array of its own");
    }
    TINE_ASSIGN_OR_RETURN(const std::string_view descr, TakeString());
    header_.big_endian = descr.starts_with('>');
    const std::string_view code =
        CanonicalCode(descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0));
    const auto* type = std::ranges::find(kTypeCodes, code, &TypeCode::code);
    if (type == std::end(kTypeCodes)) {
      return absl::UnimplementedError(absl::StrCat("With dtype ",
                                                   Excerpt(descr), ", this is ",
                                                   DescribeUnsupported(code)));
    }
    header_.dtype = type->dtype;
    return absl::OkStatus();
  }

  absl::Status TakeShape() {
    if (!Take("(")) return Expected("a tuple");
    while (!Take(")")) {
      int64_t size = 0;
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0) return Expected("a size");
      rest_.remove_prefix(end - rest_.data());
      header_.shape.push_back(size);
      if (header_.shape.size() > kMaxTensorRank) {
        return absl::ResourceExhaustedError(absl::StrCat(
            "The array is past the limit of ", kMaxTensorRank, " dimensions"));
      }
      Take("L");  // Python 2 marked its long integers.
      if (!Take(",") && !NextIs(")")) return Expected("a comma");
    }
    return absl::OkStatus();
  }

  std::string_view rest_;
  NpyHeader header_;
};

}  // namespace

absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view text) {
  return HeaderParser(text).Parse();
}

absl::StatusOr<std::string> EncodeNpyHeader(DType dtype, Dims shape) {
  const auto* type = std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype);
  if (type == std::end(kTypeCodes)) {
    return absl::UnimplementedError(
        absl::StrCat("NumPy has no ", DTypeName(dtype),
                     ". Cast() the tensor to float32, or use safetensors"));
  }
  return absl::StrCat("{'descr': '", DTypeSize(dtype) == 1 ? "|" : "<",
                      type->code, "', 'fortran_order': False, 'shape': (",
                      absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "",
                      "), }");
}

}  // namespace tine::internal
