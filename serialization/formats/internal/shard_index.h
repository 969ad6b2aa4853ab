// Parses a sharded checkpoint's index, the JSON file that says which shard
// holds each tensor.

#ifndef TINE_SERIALIZATION_FORMATS_INTERNAL_SHARD_INDEX_H_
#define TINE_SERIALIZATION_FORMATS_INTERNAL_SHARD_INDEX_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tine::internal {

struct ShardIndex {
  // Each shard is a normalized path inside the index's folder.
  std::map<std::string, std::string> shard_of_tensor = {};
  // The scalar values in the index's "metadata" object, as text.
  std::map<std::string, std::string> metadata = {};
};

absl::StatusOr<ShardIndex> ParseShardIndex(std::string_view json);

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_FORMATS_INTERNAL_SHARD_INDEX_H_
