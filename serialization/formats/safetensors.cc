#include "tine/serialization/formats/safetensors.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/core/memory/internal/mapped_storage.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/serialization/formats/internal/diagnosis.h"
#include "tine/serialization/formats/internal/elements.h"
#include "tine/serialization/formats/internal/input_file.h"
#include "tine/serialization/formats/internal/safetensors_header.h"
#include "tine/serialization/formats/internal/shard_index.h"

namespace tine {
namespace {

using internal::Excerpt;
using internal::HandleKind;
using internal::SafetensorsEntry;
using internal::SafetensorsHeader;
using internal::StoragePtr;

std::string_view BytesOf(const StoragePtr& storage) {
  return {reinterpret_cast<const char*>(storage->data()), storage->size()};
}

// `data` is what follows the header.
std::string_view BytesOf(const SafetensorsEntry& entry, std::string_view data) {
  return data.substr(entry.begin, entry.end - entry.begin);
}

void CopyElements(const SafetensorsEntry& entry, std::string_view data,
                  void* to) {
  const std::string_view bytes = BytesOf(entry, data);
  if (bytes.empty()) return;
  std::memcpy(to, bytes.data(), bytes.size());
  if (entry.dtype == DType::kBool) internal::NormalizeBools(to, bytes.size());
}

bool IsUsableInPlace(const SafetensorsEntry& entry, std::string_view data) {
  const std::string_view bytes = BytesOf(entry, data);
  if (entry.dtype == DType::kBool) {
    return std::ranges::all_of(bytes, [](char c) { return c == 0 || c == 1; });
  }
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  return bytes.empty() || address % DTypeSize(entry.dtype) == 0;
}

absl::Status Add(std::string name, const Tensor& tensor, TensorFile& file) {
  const auto [place, added] = file.tensors.try_emplace(std::move(name), tensor);
  if (added) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("There are two tensors named ", Excerpt(place->first)));
}

// kUnimplemented, ending with `remedy`, if a tensor of the file was left out.
absl::Status CheckNoneUnread(const TensorFile& file, std::string_view remedy) {
  const auto unread =
      file.metadata.lower_bound(std::string(kUnreadTensorPrefix));
  if (unread == file.metadata.end() ||
      !unread->first.starts_with(kUnreadTensorPrefix)) {
    return absl::OkStatus();
  }
  const auto& [key, description] = *unread;
  return absl::UnimplementedError(absl::StrCat(
      "The tensor ", Excerpt(key.substr(kUnreadTensorPrefix.size())),
      " has the unsupported type ",
      Excerpt(description.substr(0, description.rfind('['))), ". ", remedy));
}

// Refuses a file that has tensors, none of which could be read.
absl::StatusOr<TensorFile> UnlessAllUnread(absl::StatusOr<TensorFile> file) {
  if (file.ok() && file->tensors.empty()) {
    TINE_RETURN_IF_ERROR(
        CheckNoneUnread(*file, "Save it as a plain float or integer type"));
  }
  return file;
}

absl::Status AddView(SafetensorsEntry& entry, const StoragePtr& storage,
                     size_t offset, TensorFile& file) {
  TINE_ASSIGN_OR_RETURN(Tensor view, internal::TensorAccess::MakeDense(
                                         storage, static_cast<int64_t>(offset),
                                         entry.dtype, entry.shape));
  return Add(std::move(entry.name), view, file);
}

// Copies the entries into one sealed mapping.
absl::Status AddCopies(const std::vector<SafetensorsEntry*>& entries,
                       std::string_view data, TensorFile& file) {
  if (entries.empty()) return absl::OkStatus();
  std::vector<size_t> offsets;
  size_t size = 0;
  for (const SafetensorsEntry* entry : entries) {
    offsets.push_back(internal::RoundUp(size, internal::kAlignment));
    size = offsets.back() + BytesOf(*entry, data).size();
  }
  const auto fill = [&](std::byte* to) {
    for (size_t i = 0; i < entries.size(); ++i) {
      CopyElements(*entries[i], data, to + offsets[i]);
    }
    return absl::OkStatus();
  };
  TINE_ASSIGN_OR_RETURN(internal::DescriptorPtr sealed,
                        internal::CreateSealedFile(size, fill));
  TINE_ASSIGN_OR_RETURN(
      const StoragePtr storage,
      internal::MapStorage(HandleKind::kFrozen, std::move(sealed)));
  for (size_t i = 0; i < entries.size(); ++i) {
    TINE_RETURN_IF_ERROR(AddView(*entries[i], storage, offsets[i], file));
  }
  return absl::OkStatus();
}

absl::StatusOr<StoragePtr> MapFile(const std::filesystem::path& path) {
  TINE_ASSIGN_OR_RETURN(const internal::InputFile input,
                        internal::InputFile::Open(path));
  absl::StatusOr<StoragePtr> mapping =
      internal::MapStorage(HandleKind::kFile, input.descriptor);
  if (mapping.ok() || absl::IsResourceExhausted(mapping.status())) {
    return mapping;
  }
  // Some file systems cannot map files, and each has its own errno for that.
  TINE_ASSIGN_OR_RETURN(
      internal::DescriptorPtr sealed,
      internal::CreateSealedFile(input.size, [&](std::byte* to) {
        return input.ReadAt(0, input.size, to);
      }));
  return internal::MapStorage(HandleKind::kFrozen, std::move(sealed));
}

absl::StatusOr<TensorFile> ViewTensors(const StoragePtr& mapping) {
  TINE_ASSIGN_OR_RETURN(SafetensorsHeader header,
                        internal::ParseSafetensorsHeader(BytesOf(mapping)));
  const std::string_view data = BytesOf(mapping).substr(header.size);
  TensorFile file{.metadata = std::move(header.metadata)};
  std::vector<SafetensorsEntry*> to_copy;
  for (SafetensorsEntry& entry : header.entries) {
    if (IsUsableInPlace(entry, data)) {
      TINE_RETURN_IF_ERROR(
          AddView(entry, mapping, header.size + entry.begin, file));
    } else {
      to_copy.push_back(&entry);
    }
  }
  TINE_RETURN_IF_ERROR(AddCopies(to_copy, data, file));
  return file;
}

absl::Status AddShard(const std::filesystem::path& folder,
                      const std::string& name,
                      const internal::ShardIndex& index, TensorFile& file) {
  TINE_ASSIGN_OR_RETURN(const StoragePtr mapping, MapFile(folder / name));
  TINE_ASSIGN_OR_RETURN(TensorFile shard, ViewTensors(mapping));
  for (auto& [tensor_name, tensor] : shard.tensors) {
    // Where shards repeat a name, the index says which one counts.
    const auto listed = index.shard_of_tensor.find(tensor_name);
    if (listed == index.shard_of_tensor.end() || listed->second == name) {
      TINE_RETURN_IF_ERROR(Add(tensor_name, tensor, file));
    }
  }
  file.metadata.merge(shard.metadata);
  return absl::OkStatus();
}

absl::StatusOr<TensorFile> ReadShards(const std::filesystem::path& folder,
                                      std::string_view json) {
  TINE_ASSIGN_OR_RETURN(const internal::ShardIndex index,
                        internal::ParseShardIndex(json));
  std::set<std::string> shards;
  for (const auto& [name, shard] : index.shard_of_tensor) shards.insert(shard);
  TensorFile file{.metadata = index.metadata};
  for (const std::string& shard : shards) {
    TINE_RETURN_IF_ERROR(
        internal::WithContext(AddShard(folder, shard, index, file),
                              absl::StrCat("shard ", Excerpt(shard))));
  }
  for (const auto& [name, shard] : index.shard_of_tensor) {
    if (file.tensors.contains(name) ||
        file.metadata.contains(absl::StrCat(kUnreadTensorPrefix, name))) {
      continue;
    }
    return absl::DataLossError(absl::StrCat(
        "The index puts ", Excerpt(name), " in ", Excerpt(shard),
        ", which lacks it. Get the index and shards of one same checkpoint"));
  }
  return file;
}

absl::StatusOr<TensorFile> ReadFileOrShards(const std::filesystem::path& path) {
  TINE_ASSIGN_OR_RETURN(const StoragePtr mapping, MapFile(path));
  if (internal::LooksLikeJsonObject(BytesOf(mapping))) {
    return ReadShards(path.parent_path(), BytesOf(mapping));
  }
  return ViewTensors(mapping);
}

// Wider elements go first, which aligns them all without gaps.
SafetensorsHeader LayOut(const TensorFile& file) {
  SafetensorsHeader header{.metadata = file.metadata};
  header.entries.reserve(file.tensors.size());
  size_t end = 0;
  for (size_t width = sizeof(uint64_t); width > 0; width /= 2) {
    for (const auto& [name, tensor] : file.tensors) {
      if (DTypeSize(tensor.dtype()) != width) continue;
      header.entries.push_back(
          {.name = name,
           .dtype = tensor.dtype(),
           .shape = {tensor.shape().begin(), tensor.shape().end()},
           .begin = end,
           .end = end + tensor.nbytes()});
      end += tensor.nbytes();
    }
  }
  return header;
}

}  // namespace

absl::StatusOr<TensorFile> ReadSafetensors(
    const std::filesystem::path& path) try {
  absl::StatusOr<TensorFile> file = UnlessAllUnread(ReadFileOrShards(path));
  if (file.ok()) return file;
  return internal::WithContext(file.status(),
                               internal::Printable(path.native()));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::StatusOr<TensorFile> ParseSafetensors(std::string_view bytes) try {
  TINE_ASSIGN_OR_RETURN(SafetensorsHeader header,
                        internal::ParseSafetensorsHeader(bytes));
  TensorFile file{.metadata = std::move(header.metadata)};
  for (SafetensorsEntry& entry : header.entries) {
    TINE_ASSIGN_OR_RETURN(Tensor copy,
                          Tensor::Empty(entry.shape, {.dtype = entry.dtype}));
    CopyElements(entry, bytes.substr(header.size), copy.raw_data());
    TINE_RETURN_IF_ERROR(Add(std::move(entry.name), copy, file));
  }
  return UnlessAllUnread(std::move(file));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

absl::Status WriteSafetensors(const std::filesystem::path& path,
                              const TensorFile& file) try {
  TINE_RETURN_IF_ERROR(CheckNoneUnread(
      file,
      "It was not read, and would be missing from the new file. To write "
      "the others, erase its key (kUnreadTensorPrefix) from the metadata"));
  const SafetensorsHeader header = LayOut(file);
  TINE_ASSIGN_OR_RETURN(const std::string start,
                        internal::EncodeSafetensorsHeader(header));
  TINE_ASSIGN_OR_RETURN(internal::AtomicFile output,
                        internal::AtomicFile::Create(path));
  const auto write = [&](std::string_view bytes) {
    return output.Write(bytes);
  };
  TINE_RETURN_IF_ERROR(write(start));
  for (const SafetensorsEntry& entry : header.entries) {
    const absl::Status status =
        internal::WriteElements(file.tensors.at(entry.name), write);
    if (!status.ok()) return internal::WithContext(status, Excerpt(entry.name));
  }
  return std::move(output).Commit();
} catch (const std::bad_alloc&) {
  return internal::OutOfMemoryError();
}

}  // namespace tine
