#include "tine/serialization/formats/internal/shard_index.h"

#include <climits>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/formats/internal/diagnosis.h"
#include "tine/serialization/formats/internal/json.h"
#include "tine/serialization/formats/safetensors.h"

namespace tine::internal {
namespace {

using Kind = JsonValue::Kind;

// Judges by the name alone and follows no links, since a download cache makes
// each shard a link to a file elsewhere.
bool StaysInFolder(std::string_view name) {
  return !name.empty() && name.size() < PATH_MAX && !name.starts_with('/') &&
         !absl::StrContains(name, '\0') &&
         !absl::StrContains(absl::StrCat("/", name, "/"), "/../");
}

absl::Status AddTensor(const std::string& name, const JsonValue& shard,
                       ShardIndex& index) {
  if (shard.kind != Kind::kString || !StaysInFolder(shard.text)) {
    return absl::DataLossError(absl::StrCat(
        "The index puts ", Excerpt(name), " in ", Excerpt(shard.text),
        ", which is not the name of a file inside the index's folder"));
  }
  const std::filesystem::path path(shard.text);
  if (!index.shard_of_tensor.emplace(name, path.lexically_normal()).second) {
    return absl::DataLossError(
        absl::StrCat("The index lists ", Excerpt(name), " twice"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ShardIndex> ParseShardIndex(std::string_view json) {
  if (json.size() > kMaxSafetensorsHeaderBytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "This is JSON text of ", json.size(), " bytes, past the limit of ",
        kMaxSafetensorsHeaderBytes, " for a checkpoint's index"));
  }
  ShardIndex index;
  TINE_RETURN_IF_ERROR(
      VisitJson(json, [&](JsonPath path, const JsonValue& value) {
        if (path.size() != 2) return absl::OkStatus();
        if (path[0] == "weight_map") return AddTensor(path[1], value, index);
        if (path[0] == "metadata" && value.kind != Kind::kObject &&
            value.kind != Kind::kArray && value.kind != Kind::kNull) {
          index.metadata[path[1]] = value.text;
        }
        return absl::OkStatus();
      }));
  if (index.shard_of_tensor.empty()) {
    return absl::DataLossError(absl::StrCat(
        "This is JSON text, but not a checkpoint's index: it lists no tensor "
        "under \"weight_map\". It starts ",
        Excerpt(json)));
  }
  return index;
}

}  // namespace tine::internal
