#include "tine/launcher/batch/internal/io/archive.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/zip_file.h"
#include "tine/serialization/formats/npy.h"
#include "tine/serialization/formats/safetensors.h"

namespace tine::internal::batch {
namespace {

namespace fs = std::filesystem;

template <typename Value>
std::vector<std::string> KeysOf(const std::map<std::string, Value>& members) {
  std::vector<std::string> names;
  names.reserve(members.size());
  for (const auto& [name, value] : members) names.push_back(name);
  return names;
}

absl::Status MemberIsGone() {
  return absl::NotFoundError(
      "Its file changed after the inputs were listed. Run the job again");
}

class SafetensorsArchive final : public Archive {
 public:
  explicit SafetensorsArchive(const TensorFile& file)
      : members_(file.tensors.begin(), file.tensors.end()) {
    for (const auto& unread : UnreadTensorsOf(file)) members_.insert(unread);
  }

  std::vector<std::string> MemberNames() const override {
    return KeysOf(members_);
  }

  absl::StatusOr<std::string> Fingerprint(
      const std::string& member) const override {
    TINE_ASSIGN_OR_RETURN(const Tensor tensor, Find(member));
    return DigestOfTensor(tensor);
  }

  absl::StatusOr<Tensor> Read(const std::string& member) const override {
    TINE_ASSIGN_OR_RETURN(const Tensor tensor, Find(member));
    return tensor.Clone();
  }

 private:
  absl::StatusOr<Tensor> Find(const std::string& member) const {
    const auto entry = members_.find(member);
    return entry == members_.end() ? MemberIsGone() : entry->second;
  }

  std::map<std::string, absl::StatusOr<Tensor>> members_;
};

class NpzArchive final : public Archive {
 public:
  // Errors leave it to the caller to name the path.
  absl::Status Load(DescriptorPtr file) {
    file_ = std::move(file);
    struct stat status{};
    if (fstat(file_->get(), &status) != 0 || !S_ISREG(status.st_mode)) {
      return absl::InvalidArgumentError("This is not a plain file");
    }
    size_ = status.st_size;
    TINE_ASSIGN_OR_RETURN(std::vector<ZipMember> files,
                          ReadZipDirectory({size_, *this}));
    for (ZipMember& each : files) Add(std::move(each));
    return absl::OkStatus();
  }

  std::vector<std::string> MemberNames() const override {
    return KeysOf(members_);
  }
  std::vector<std::string> OtherFiles() const override { return other_files_; }

  // From the directory, so that resuming need not inflate what is done. Read
  // checks that the member's bytes have this CRC and size.
  absl::StatusOr<std::string> Fingerprint(
      const std::string& member) const override {
    TINE_ASSIGN_OR_RETURN(const ZipMember* file, Find(member));
    return absl::StrCat("crc32:", absl::Hex(file->crc, absl::kZeroPad8), ":",
                        file->size);
  }

  absl::StatusOr<Tensor> Read(const std::string& member) const override {
    TINE_ASSIGN_OR_RETURN(const ZipMember* file, Find(member));
    TINE_ASSIGN_OR_RETURN(const Tensor bytes,
                          ReadZipMember({size_, *this}, *file));
    return ParseNpy({static_cast<char*>(bytes.raw_data()), bytes.nbytes()});
  }

  // This is ZipSource::read.
  absl::Status operator()(uint64_t offset, size_t count, char* to) const {
    for (size_t done = 0; done < count;) {
      const ssize_t size = RetryOnInterrupt([&] {
        return pread(file_->get(), to + done, count - done,
                     static_cast<off_t>(offset + done));
      });
      if (size < 0) return ErrnoError(errno, "read the .npz file");
      if (size == 0) return MemberIsGone();
      done += size;
    }
    return absl::OkStatus();
  }

 private:
  void Add(ZipMember file) {
    const std::string base = fs::path(file.name).filename();
    // A folder, or the metadata that macOS adds beside each file.
    if (base.empty() || base.starts_with("._") || base == ".DS_Store") return;
    constexpr std::string_view kExtension = ".npy";
    if (!absl::EndsWithIgnoreCase(base, kExtension)) {
      other_files_.push_back(std::move(file.name));
      return;
    }
    std::string name =
        file.name.substr(0, file.name.size() - kExtension.size());
    const auto [entry, is_new] = members_.try_emplace(std::move(name), file);
    if (is_new || !entry->second) return;
    // Appending to a zip file repeats a name, and NumPy reads the last.
    if (entry->second->name == file.name) {
      entry->second = std::move(file);
    } else {
      entry->second = std::nullopt;
    }
  }

  absl::StatusOr<const ZipMember*> Find(const std::string& member) const {
    const auto entry = members_.find(member);
    if (entry == members_.end()) return MemberIsGone();
    if (entry->second) return &*entry->second;
    return absl::InvalidArgumentError(
        "Two arrays have this name, as a.npy and a.NPY do. Rename one of them");
  }

  DescriptorPtr file_;
  uint64_t size_ = 0;
  // A name that two different files would have is kept, with no value.
  std::map<std::string, std::optional<ZipMember>> members_;
  std::vector<std::string> other_files_;
};

}  // namespace

bool IsNpzName(std::string_view name) {
  return absl::EndsWithIgnoreCase(name, ".npz");
}

bool IsArchiveName(std::string_view name) {
  return IsNpzName(name) || absl::EndsWithIgnoreCase(name, ".safetensors");
}

std::map<std::string, absl::Status> UnreadTensorsOf(const TensorFile& file) {
  std::map<std::string, absl::Status> errors;
  for (const auto& [key, type] : file.metadata) {
    if (!key.starts_with(kUnreadTensorPrefix)) continue;
    errors[key.substr(kUnreadTensorPrefix.size())] = absl::UnimplementedError(
        absl::StrCat("The tensor is ", Printable(type),
                     ", a type that tine lacks. Save it as another type"));
  }
  return errors;
}

absl::StatusOr<std::unique_ptr<Archive>> Archive::Open(const fs::path& path) {
  if (!IsNpzName(path.native())) {
    TINE_ASSIGN_OR_RETURN(const TensorFile file, ReadSafetensors(path));
    return std::make_unique<SafetensorsArchive>(file);
  }
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  TINE_ASSIGN_OR_RETURN(DescriptorPtr file,
                        OpenFile(path, O_RDONLY | O_NONBLOCK));
  auto archive = std::make_unique<NpzArchive>();
  const absl::Status loaded = archive->Load(std::move(file));
  if (!loaded.ok()) return WithContext(loaded, Shown(path));
  return archive;
}

absl::StatusOr<const Archive*> LastArchive::Open(const fs::path& path) {
  if (archive_ == nullptr || path != path_) {
    archive_ = nullptr;
    TINE_ASSIGN_OR_RETURN(archive_, Archive::Open(path));
    path_ = path;
  }
  return archive_.get();
}

}  // namespace tine::internal::batch
