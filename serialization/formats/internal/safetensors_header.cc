#include "tine/serialization/formats/internal/safetensors_header.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/memory/internal/storage.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/formats/internal/diagnosis.h"
#include "tine/serialization/formats/internal/json.h"
#include "tine/serialization/formats/safetensors.h"

namespace tine::internal {
namespace {

using Kind = JsonValue::Kind;

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr std::string_view kMetadataKey = "__metadata__";

struct TypeName {
  DType dtype;
  std::string_view name;
};

constexpr TypeName kTypeNames[] = {
    {DType::kFloat32, "F32"},
    {DType::kFloat64, "F64"},
    {DType::kFloat16, "F16"},
    {DType::kBFloat16, "BF16"},
    {DType::kInt8, "I8"},
    {DType::kInt16, "I16"},
    {DType::kInt32, "I32"},
    {DType::kInt64, "I64"},
    {DType::kUInt8, "U8"},
    {DType::kUInt16, "U16"},
    {DType::kUInt32, "U32"},
    {DType::kUInt64, "U64"},
    {DType::kBool, "BOOL"},
    {DType::kFloat8E4M3, "F8_E4M3"},
    {DType::kFloat8E5M2, "F8_E5M2"},
    {DType::kFloat8E4M3Fnuz, "F8_E4M3FNUZ"},
    {DType::kFloat8E5M2Fnuz, "F8_E5M2FNUZ"},
    {DType::kFloat8E8M0, "F8_E8M0"},
};

template <typename... Parts>
absl::Status Malformed(const Parts&... parts) {
  return absl::DataLossError(
      absl::StrCat("The safetensors header is malformed: ", parts...));
}

absl::Status HeaderTooLarge(uint64_t size) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "A header of ", size, " bytes is past the format's limit of ",
      kMaxSafetensorsHeaderBytes, ". Split the tensors among several files"));
}

// Gathers the fields of one tensor, which come in any order.
class EntryReader {
 public:
  explicit EntryReader(std::string name) : entry_{.name = std::move(name)} {}

  // `path` starts at the field. Unknown fields are left for later versions.
  absl::Status Visit(JsonPath path, const JsonValue& value) {
    const std::string& field = path[0];
    if (field == "dtype") return VisitType(value);
    if (field == "shape") return VisitList(path, value, shape_);
    if (field == "data_offsets") return VisitList(path, value, offsets_);
    return absl::OkStatus();
  }

  absl::StatusOr<SafetensorsEntry> Finish() && {
    if (!has_type_) return BadField("dtype");
    if (!shape_) return BadField("shape");
    if (!offsets_ || offsets_->size() != 2 || (*offsets_)[0] > (*offsets_)[1]) {
      return BadField("data_offsets");
    }
    entry_.shape = *std::move(shape_);
    entry_.begin = (*offsets_)[0];
    entry_.end = (*offsets_)[1];
    if (entry_.unknown_type) return std::move(entry_);
    const absl::StatusOr<size_t> bytes = DenseBytes(entry_.dtype, entry_.shape);
    if (!bytes.ok()) return WithContext(bytes.status(), Excerpt(entry_.name));
    if (*bytes != entry_.end - entry_.begin) {
      return Malformed(Excerpt(entry_.name), " is ", DTypeName(entry_.dtype),
                       DimsToString(entry_.shape), ", which takes ", *bytes,
                       " bytes, not ", entry_.end - entry_.begin);
    }
    return std::move(entry_);
  }

 private:
  absl::Status VisitType(const JsonValue& value) {
    if (has_type_ || value.kind != Kind::kString) return BadField("dtype");
    const auto* type =
        std::ranges::find(kTypeNames, value.text, &TypeName::name);
    if (type == std::end(kTypeNames)) {
      entry_.unknown_type = value.text;
    } else {
      entry_.dtype = type->dtype;
    }
    has_type_ = true;
    return absl::OkStatus();
  }

  absl::Status VisitList(JsonPath path, const JsonValue& value,
                         std::optional<DimVector>& list) const {
    if (!list && value.kind == Kind::kArray) {
      list.emplace();
      return absl::OkStatus();
    }
    if (!list || path.size() == 1 || value.kind != Kind::kCount) {
      return BadField(path[0]);
    }
    if (list->size() == kMaxTensorRank) {
      return absl::ResourceExhaustedError(
          absl::StrCat("The ", path[0], " of ", Excerpt(entry_.name),
                       " is past the limit of ", kMaxTensorRank, " numbers"));
    }
    list->push_back(value.count);
    return absl::OkStatus();
  }

  absl::Status BadField(std::string_view field) const {
    return Malformed("the ", field, " of ", Excerpt(entry_.name),
                     " is missing, repeated or invalid");
  }

  SafetensorsEntry entry_;
  bool has_type_ = false;
  std::optional<DimVector> shape_;
  std::optional<DimVector> offsets_;
};

class HeaderReader {
 public:
  absl::Status Visit(JsonPath path, const JsonValue& value) {
    if (path.empty()) {
      return value.kind == Kind::kObject ? absl::OkStatus()
                                         : Malformed("it is not an object");
    }
    if (path[0] == kMetadataKey) return VisitMetadata(path, value);
    if (path.size() > 1) return entry_->Visit(path.subspan(1), value);
    TINE_RETURN_IF_ERROR(FinishEntry());
    if (value.kind != Kind::kObject) {
      return Malformed(Excerpt(path[0]), " does not describe a tensor");
    }
    entry_ = std::make_unique<EntryReader>(path[0]);
    return absl::OkStatus();
  }

  absl::StatusOr<SafetensorsHeader> Finish() && {
    TINE_RETURN_IF_ERROR(FinishEntry());
    return std::move(header_);
  }

 private:
  absl::Status VisitMetadata(JsonPath path, const JsonValue& value) {
    if (path.size() == 1) {
      return value.kind == Kind::kObject || value.kind == Kind::kNull
                 ? absl::OkStatus()
                 : Malformed("its metadata is not an object");
    }
    if (value.kind != Kind::kString ||
        !header_.metadata.emplace(path[1], value.text).second) {
      return Malformed("the metadata ", Excerpt(path[1]),
                       " is repeated or not a string");
    }
    return absl::OkStatus();
  }

  absl::Status FinishEntry() {
    if (entry_ == nullptr) return absl::OkStatus();
    TINE_ASSIGN_OR_RETURN(header_.entries.emplace_back(),
                          std::move(*entry_).Finish());
    return absl::OkStatus();
  }

  SafetensorsHeader header_;
  std::unique_ptr<EntryReader> entry_;
};

absl::StatusOr<std::string_view> FindJson(std::string_view file) {
  if (!LooksLikeSafetensors(file)) {
    // The length alone can look like the start of a pickle, or of text.
    if (file.size() <= kLengthBytes && !file.empty()) {
      return Truncated(file.size(), kLengthBytes + 2);
    }
    TINE_RETURN_IF_ERROR(RefuseOtherKinds(file));
    return absl::DataLossError(
        absl::StrCat("This is neither a safetensors file nor its index in "
                     "plain JSON. It starts ",
                     Excerpt(file.substr(0, 40))));
  }
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  if (length > kMaxSafetensorsHeaderBytes) return HeaderTooLarge(length);
  if (length > file.size() - kLengthBytes) {
    return Truncated(file.size(), kLengthBytes + length);
  }
  return file.substr(kLengthBytes, length);
}

absl::Status CheckCoverage(const SafetensorsHeader& header, size_t file_size) {
  size_t end = 0;
  for (const SafetensorsEntry& entry : header.entries) {
    if (entry.begin != end) {
      return Malformed("the data of ", Excerpt(entry.name),
                       entry.begin < end ? " overlaps another tensor's"
                                         : " comes after a gap");
    }
    end = entry.end;
  }
  end += header.size;
  if (file_size < end) return Truncated(file_size, end);
  if (file_size == end) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("The file has ", file_size - end,
                   " bytes after its last tensor. Download or write it again"));
}

// Moves the entries that no Tensor can hold into the metadata.
void SetAsideUnknownTypes(SafetensorsHeader& header) {
  std::erase_if(header.entries, [&](const SafetensorsEntry& entry) {
    if (!entry.unknown_type) return false;
    header.metadata[absl::StrCat(kUnreadTensorPrefix, entry.name)] =
        *entry.unknown_type + DimsToString(entry.shape);
    return true;
  });
}

absl::StatusOr<std::string> EncodeMetadata(
    const std::map<std::string, std::string>& metadata) {
  std::string members;
  for (const auto& [key, value] : metadata) {
    TINE_ASSIGN_OR_RETURN(const std::string quoted_key, QuoteJson(key));
    TINE_ASSIGN_OR_RETURN(const std::string quoted_value, QuoteJson(value));
    absl::StrAppend(&members, members.empty() ? "" : ",", quoted_key, ":",
                    quoted_value);
  }
  return absl::StrCat("\"", kMetadataKey, "\":{", members, "}");
}

absl::StatusOr<std::string> EncodeEntry(const SafetensorsEntry& entry) {
  if (entry.name == kMetadataKey) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The format reserves the name ", kMetadataKey, ". Rename that tensor"));
  }
  TINE_ASSIGN_OR_RETURN(const std::string name, QuoteJson(entry.name));
  return absl::StrCat(
      name, R"(:{"dtype":")",
      std::ranges::find(kTypeNames, entry.dtype, &TypeName::dtype)->name,
      R"(","shape":[)", absl::StrJoin(entry.shape, ","),
      R"(],"data_offsets":[)", entry.begin, ",", entry.end, "]}");
}

}  // namespace

absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(
    std::string_view file) {
  TINE_ASSIGN_OR_RETURN(const std::string_view json, FindJson(file));
  HeaderReader reader;
  TINE_RETURN_IF_ERROR(
      VisitJson(json, [&](JsonPath path, const JsonValue& value) {
        return reader.Visit(path, value);
      }));
  TINE_ASSIGN_OR_RETURN(SafetensorsHeader header, std::move(reader).Finish());
  header.size = kLengthBytes + json.size();
  std::ranges::sort(header.entries, {}, [](const SafetensorsEntry& entry) {
    return std::pair(entry.begin, entry.end);
  });
  TINE_RETURN_IF_ERROR(CheckCoverage(header, file.size()));
  SetAsideUnknownTypes(header);
  return header;
}

absl::StatusOr<std::string> EncodeSafetensorsHeader(
    const SafetensorsHeader& header) {
  std::string bytes = std::string(kLengthBytes, '\0') + "{";
  if (!header.metadata.empty()) {
    TINE_ASSIGN_OR_RETURN(const std::string member,
                          EncodeMetadata(header.metadata));
    bytes += member;
  }
  for (const SafetensorsEntry& entry : header.entries) {
    TINE_ASSIGN_OR_RETURN(const std::string member, EncodeEntry(entry));
    absl::StrAppend(&bytes, bytes.back() == '{' ? "" : ",", member);
  }
  bytes += "}";
  bytes.resize(RoundUp(bytes.size(), kAlignment), ' ');
  const uint64_t length = bytes.size() - kLengthBytes;
  if (length > kMaxSafetensorsHeaderBytes) return HeaderTooLarge(length);
  std::memcpy(bytes.data(), &length, kLengthBytes);
  return bytes;
}

}  // namespace tine::internal
