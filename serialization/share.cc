#include "tine/serialization/share.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <vector>

#include "tine/core/memory/internal/mapped_storage.h"
#include "tine/core/memory/internal/shared_allocator.h"
#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/core/tensor/internal/layout.h"
#include "tine/core/tensor/internal/strided_copy.h"
#include "tine/serialization/internal/compact_layout.h"
#include "tine/serialization/internal/message.h"

namespace tine::internal {
namespace {

// A group of tensors whose bytes overlap. A group of several is copied as one
// range of bytes, so that they still overlap; a lone tensor is copied densely.
struct Cluster {
  const std::byte* begin;
  const std::byte* end;
  std::vector<Tensor*> tensors;
  size_t offset = 0;  // In the new memory.
};

bool StaysWhereItIs(const Tensor& tensor, bool frozen) {
  if (tensor.size() == 0 || !tensor.device().is_cpu()) return true;
  if (!tensor.is_shared() || (!frozen && !tensor.is_writable())) return false;
  const absl::StatusOr<Handle> handle = TensorAccess::storage(tensor)->Export();
  return handle.ok() &&
         handle->kind == (frozen ? HandleKind::kFrozen : HandleKind::kShared);
}

std::vector<Cluster> FindClusters(std::vector<Tensor>& tensors, bool frozen) {
  std::vector<Cluster> singles;
  for (Tensor& tensor : tensors) {
    if (StaysWhereItIs(tensor, frozen)) continue;
    const Extent extent =
        *ExtentOf(tensor.dtype(), tensor.shape(), tensor.strides());
    const auto* first = static_cast<const std::byte*>(tensor.raw_data());
    singles.push_back({first + extent.begin, first + extent.end, {&tensor}});
  }
  std::ranges::sort(singles, {}, &Cluster::begin);
  std::vector<Cluster> clusters;
  for (Cluster& single : singles) {
    if (clusters.empty() || single.begin >= clusters.back().end) {
      clusters.push_back(std::move(single));
    } else {
      clusters.back().end = std::max(clusters.back().end, single.end);
      clusters.back().tensors.push_back(single.tensors[0]);
    }
  }
  return clusters;
}

// Gives each cluster its offset, and returns the total size.
size_t LayOut(std::vector<Cluster>& clusters) {
  size_t size = 0;
  for (Cluster& cluster : clusters) {
    cluster.offset = RoundUp(size, kAlignment);
    if (cluster.tensors.size() == 1) {
      size = cluster.offset + Compact(*cluster.tensors[0]).distinct.nbytes();
    } else {
      // Keeps every view as aligned as it was.
      cluster.offset += reinterpret_cast<uintptr_t>(cluster.begin) % kAlignment;
      size = cluster.offset + (cluster.end - cluster.begin);
    }
  }
  return size;
}

void CopyClusters(const std::vector<Cluster>& clusters, std::byte* memory) {
  for (const Cluster& cluster : clusters) {
    if (cluster.tensors.size() == 1) {
      CopyToDense(memory + cluster.offset,
                  Compact(*cluster.tensors[0]).distinct);
    } else {
      std::memcpy(memory + cluster.offset, cluster.begin,
                  cluster.end - cluster.begin);
    }
  }
}

absl::StatusOr<Allocation> CopyToNewMemory(std::vector<Cluster>& clusters,
                                           bool frozen) {
  const size_t size = LayOut(clusters);
  if (!frozen) {
    TINE_ASSIGN_OR_RETURN(Allocation place, AllocateShared(size));
    CopyClusters(clusters, place.storage->data() + place.offset);
    return place;
  }
  TINE_ASSIGN_OR_RETURN(DescriptorPtr file,
                        CreateSealedFile(size, [&](std::byte* memory) {
                          CopyClusters(clusters, memory);
                          return absl::OkStatus();
                        }));
  TINE_ASSIGN_OR_RETURN(StoragePtr storage,
                        MapStorage(HandleKind::kFrozen, std::move(file)));
  return Allocation{std::move(storage)};
}

absl::Status Repoint(const Cluster& cluster, const Allocation& place) {
  for (Tensor* tensor : cluster.tensors) {
    auto offset = static_cast<int64_t>(place.offset + cluster.offset);
    DimVector strides(tensor->strides().begin(), tensor->strides().end());
    if (cluster.tensors.size() == 1) {
      strides = Compact(*tensor).strides;
    } else {
      offset += static_cast<std::byte*>(tensor->raw_data()) - cluster.begin;
    }
    TINE_ASSIGN_OR_RETURN(
        *tensor, TensorAccess::Make(place.storage, offset, tensor->dtype(),
                                    tensor->shape(), strides));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CopyToSharedMemory(bool frozen, ValueWriter write,
                                ValueReader read) try {
  TINE_ASSIGN_OR_RETURN(Message message,
                        EncodeMessage(Destination::kThisProcess, write));
  std::vector<Cluster> clusters = FindClusters(message.local_tensors, frozen);
  if (!clusters.empty()) {
    TINE_ASSIGN_OR_RETURN(const Allocation place,
                          CopyToNewMemory(clusters, frozen));
    for (const Cluster& cluster : clusters) {
      TINE_RETURN_IF_ERROR(Repoint(cluster, place));
    }
  }
  return DecodeMessage(message, read);
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

}  // namespace tine::internal
