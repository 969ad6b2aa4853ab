#include "tine/core/memory/internal/mapped_storage.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <map>
#include <memory>
#include <utility>

#include "tine/core/memory/internal/memory_file.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

using Key = std::pair<HandleKind, FileInfo>;

struct Registry {
  std::map<Key, std::weak_ptr<Storage>> by_file;
  std::map<const std::byte*, std::weak_ptr<Storage>> by_address;
};

class SharedStorage final : public Storage {
 public:
  SharedStorage(Key key, DescriptorPtr file, Mapping mapping)
      : Storage(mapping.data(), mapping.size()),
        key_(key),
        file_(std::move(file)),
        mapping_(std::move(mapping)) {}

  ~SharedStorage() override {
    const ForkGuard guard;
    Registry& registry = Inherited<Registry>(guard);
    registry.by_address.erase(data());
    // Another thread may have mapped the same file again by now.
    const auto entry = registry.by_file.find(key_);
    if (entry != registry.by_file.end() && entry->second.expired()) {
      registry.by_file.erase(entry);
    }
  }

  bool shared() const override { return true; }
  const Mapping* pages() const override {
    return key_.first == HandleKind::kShared ? &mapping_ : nullptr;
  }

  absl::Status CheckWritable() const override {
    if (key_.first == HandleKind::kShared) return absl::OkStatus();
    return absl::FailedPreconditionError(
        "The tensor is read-only, being frozen or mapped from a file. Read it "
        "with values<const T>(), or Clone() it to write");
  }

  absl::StatusOr<Handle> Export() const override {
    return Handle{.kind = key_.first, .descriptors = {file_}};
  }

 private:
  Key key_;
  DescriptorPtr file_;
  Mapping mapping_;
};

class CopyOnWriteStorage final : public Storage {
 public:
  explicit CopyOnWriteStorage(Mapping mapping)
      : Storage(mapping.data(), mapping.size()), mapping_(std::move(mapping)) {}

  bool copied_by_fork() const override { return true; }

 private:
  Mapping mapping_;
};

int RequiredSeals(HandleKind kind) {
  if (kind == HandleKind::kFile) return 0;
  if (kind == HandleKind::kShared) return F_SEAL_SHRINK;
  return F_SEAL_SHRINK | F_SEAL_WRITE;
}

// Maps `fd` for writing, in this process only. If another thread forked
// meanwhile, a writable mapping in its child would make the write seal fail.
absl::StatusOr<Mapping> MapUninherited(int fd, size_t size) {
  const ForkGuard guard;
  TINE_ASSIGN_OR_RETURN(
      Mapping mapping,
      Mapping::Create(fd, size, PROT_READ | PROT_WRITE, MAP_SHARED));
  madvise(mapping.data(), size, MADV_DONTFORK);
  return mapping;
}

}  // namespace

absl::StatusOr<StoragePtr> MapStorage(HandleKind kind, DescriptorPtr file) {
  TINE_ASSIGN_OR_RETURN(const FileInfo info,
                        InspectFile(file->get(), RequiredSeals(kind)));
  // Before Linux 6.7, write-sealed memory cannot be mapped MAP_SHARED at all.
  // A private mapping uses the same pages until it is written.
  const bool writable =
      kind == HandleKind::kShared || kind == HandleKind::kCopyOnWrite;
  const auto map = [&] {
    return Mapping::Create(
        file->get(), info.size, writable ? PROT_READ | PROT_WRITE : PROT_READ,
        kind == HandleKind::kShared ? MAP_SHARED : MAP_PRIVATE);
  };
  if (kind == HandleKind::kCopyOnWrite) {
    TINE_ASSIGN_OR_RETURN(Mapping mapping, map());
    return std::make_shared<CopyOnWriteStorage>(std::move(mapping));
  }

  const Key key(kind, info);
  const ForkGuard guard;
  Registry& registry = Inherited<Registry>(guard);
  if (const auto known = registry.by_file.find(key);
      known != registry.by_file.end()) {
    if (StoragePtr storage = known->second.lock()) return storage;
  }
  TINE_ASSIGN_OR_RETURN(Mapping mapping, map());
  file->set_on_fork(OnFork::kKeep);
  StoragePtr storage =
      std::make_shared<SharedStorage>(key, std::move(file), std::move(mapping));
  registry.by_file[key] = storage;
  registry.by_address[storage->data()] = storage;
  return storage;
}

absl::StatusOr<DescriptorPtr> CreateSealedFile(
    size_t size, absl::FunctionRef<absl::Status(std::byte*)> fill) {
  TINE_ASSIGN_OR_RETURN(DescriptorPtr file,
                        CreateReservedFile("tine-frozen", size));
  {
    TINE_ASSIGN_OR_RETURN(const Mapping mapping,
                          MapUninherited(file->get(), size));
    TINE_RETURN_IF_ERROR(fill(mapping.data()));
  }
  if (fcntl(file->get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SEAL) != 0) {
    return ErrnoError(errno, "seal shared memory");
  }
  return file;
}

StoragePtr FindSharedStorage(const std::byte* data, size_t size) {
  const ForkGuard guard;
  const auto& by_address = Inherited<Registry>(guard).by_address;
  auto entry = by_address.upper_bound(data);
  if (entry == by_address.begin()) return nullptr;
  StoragePtr storage = (--entry)->second.lock();
  if (storage == nullptr) return nullptr;
  const size_t offset = reinterpret_cast<uintptr_t>(data) -
                        reinterpret_cast<uintptr_t>(storage->data());
  const bool inside =
      offset <= storage->size() && size <= storage->size() - offset;
  return inside ? storage : nullptr;
}

}  // namespace tine::internal
