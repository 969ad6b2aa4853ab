// Storage is the memory behind tensors, on the CPU or a GPU. Handle is the form
// in which a storage crosses to another process.

#ifndef TINE_CORE_MEMORY_INTERNAL_STORAGE_H_
#define TINE_CORE_MEMORY_INTERNAL_STORAGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/core/memory/device.h"
#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// The alignment of every allocation: a cache line, and the widest vector.
inline constexpr size_t kAlignment = 64;

constexpr size_t RoundUp(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

enum class HandleKind : uint8_t {
  kShared,       // Memory that all holders write.
  kFrozen,       // Memory that no one can write.
  kFile,         // A file, read-only.
  kLeased,       // A recycled buffer, the receiver's until it lets go.
  kCopyOnWrite,  // Sealed memory that each receiver may write a copy of.
  kCuda,         // GPU memory; the metadata says how it is shared.
  kDescriptor,   // Not memory: a user's file, or a channel's end.
  kKept,         // No descriptor: a pool's worker has the storage already.
  kLast = kKept,
};

// What another process needs to open a storage; see ImportStorage.
struct Handle {
  HandleKind kind = HandleKind::kShared;
  // Opaque bytes, which only the code that imports this `kind` interprets.
  std::string metadata = {};
  std::vector<DescriptorPtr> descriptors = {};
};

class Mapping;

// A block of memory, which all the tensors that view it own together.
class Storage {
 public:
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

  virtual Device device() const { return Device::Cpu(); }
  // Whether a receiver gets this same memory, not a copy.
  virtual bool shared() const { return false; }
  // OK, or why the memory cannot be written.
  virtual absl::Status CheckWritable() const { return absl::OkStatus(); }
  // OK, or why the memory is gone. GPU memory can end with its lender, and is
  // unusable after a fork.
  virtual absl::Status CheckReadable() const { return absl::OkStatus(); }
  // The shared, writable mapping that holds the memory, and that can be pinned
  // for a GPU; or null if there is none.
  virtual const Mapping* pages() const { return nullptr; }
  // Whether a forked child gets its own snapshot of the memory.
  virtual bool copied_by_fork() const { return false; }
  // Whether Export works on this private storage, whose only owner may then
  // give it away instead of copying it.
  virtual bool can_hand_over() const { return false; }

  // If this storage is a piece of a larger one that must be exported in its
  // place, returns the larger one; else null. The call marks the piece as sent,
  // so that it is not reused while a receiver has the larger storage.
  virtual std::shared_ptr<Storage> LendWhole() const { return nullptr; }

  // Makes a handle for another process. It needs shared() or can_hand_over().
  virtual absl::StatusOr<Handle> Export() const {
    return absl::InternalError("Private memory has no handle");
  }

 protected:
  Storage(std::byte* data, size_t size) : data_(data), size_(size) {}

 private:
  std::byte* data_;
  size_t size_;
};

using StoragePtr = std::shared_ptr<Storage>;

// Where an allocation starts: its storage, and a byte offset into that.
struct Allocation {
  StoragePtr storage;
  size_t offset = 0;
};

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_STORAGE_H_
