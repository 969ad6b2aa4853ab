#include "tine/launcher/batch/internal/record/locks.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/byte_lock.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"

namespace tine::internal::batch {
namespace {

// The byte after the keys is the record's lock.
constexpr uint64_t kKeys = uint64_t{1} << 32;

uint64_t FirstKey(int index, int count) { return kKeys * index / count; }

absl::StatusOr<bool> HasOfdLocks() {
  TINE_ASSIGN_OR_RETURN(const DescriptorPtr file,
                        OpenFile("/dev/null", O_RDONLY));
  struct flock lock{};
  return fcntl(file->get(), F_OFD_GETLK, &lock) == 0 || errno != EINVAL;
}

absl::Status AnotherRunError(const std::filesystem::path& path) {
  return absl::UnavailableError(absl::StrCat(
      "Another run is writing this output, and holds ", Shown(path),
      ". Wait for it or stop it, or choose another output"));
}

// Used under ForkGuard.
struct ClaimedFiles {
  std::set<std::filesystem::path> paths;
};

}  // namespace

// A process's locks do not exclude each other, and closing any of its
// descriptors of a file ends them all.
class JobLocks::Claim {
 public:
  explicit Claim(std::filesystem::path path) : path_(std::move(path)) {
    const ForkGuard guard;
    granted_ = files_.paths.insert(path_).second;
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() {
    const ForkGuard guard;
    if (granted_) files_.paths.erase(path_);
  }

  bool granted() const { return granted_; }

 private:
  ClaimedFiles& files_ = PerProcess<ClaimedFiles>();
  std::filesystem::path path_;
  bool granted_ = false;
};

bool IsInShard(std::string_view name, Shard shard) {
  return IsKeyInShard(static_cast<uint32_t>(ShortDigest(name)), shard);
}

bool IsKeyInShard(uint32_t key, Shard shard) {
  return key >= FirstKey(shard.index, shard.count) &&
         key < FirstKey(shard.index + 1, shard.count);
}

uint32_t FirstKeyOf(Shard shard) {
  return static_cast<uint32_t>(FirstKey(shard.index, shard.count));
}

absl::StatusOr<JobLocks> JobLocks::Open(const std::filesystem::path& path) {
  JobLocks locks(path);
  TINE_ASSIGN_OR_RETURN(const bool has_ofd_locks, HasOfdLocks());
  if (!has_ofd_locks) {
    std::error_code ignored;
    locks.claim_ = std::make_shared<Claim>(
        std::filesystem::weakly_canonical(path, ignored));
    if (!locks.claim_->granted()) return AnotherRunError(path);
  }
  TINE_ASSIGN_OR_RETURN(locks.file_, OpenFile(path, O_RDWR | O_CREAT));
  return locks;
}

absl::Status JobLocks::LockRecord() {
  // Polls, since the kernel would resume F_OFD_SETLKW after a stop signal.
  absl::Duration pause = absl::Milliseconds(1);
  while (true) {
    const absl::Status locked =
        Control(F_OFD_SETLK, F_WRLCK, kKeys, kKeys + 1).status();
    if (!absl::IsUnavailable(locked)) return locked;
    TINE_RETURN_IF_ERROR(CheckStopSignal());
    absl::SleepFor(pause);
    pause = std::min(2 * pause, absl::Milliseconds(200));
  }
}

absl::Status JobLocks::UnlockRecord() {
  return Control(F_OFD_SETLK, F_UNLCK, kKeys, kKeys + 1).status();
}

absl::Status JobLocks::LockShard(Shard shard) {
  return Control(F_OFD_SETLK, F_WRLCK, FirstKey(shard.index, shard.count),
                 FirstKey(shard.index + 1, shard.count))
      .status();
}

absl::StatusOr<bool> JobLocks::IsAlone() const {
  TINE_ASSIGN_OR_RETURN(const int type,
                        Control(F_OFD_GETLK, F_WRLCK, 0, kKeys));
  return type == F_UNLCK;
}

absl::Status JobLocks::CheckFileInPlace() const {
  struct stat named{};
  struct stat held{};
  if (stat(path_.c_str(), &named) == 0 && fstat(file_->get(), &held) == 0) {
    if (named.st_ino == held.st_ino) return absl::OkStatus();
  } else if (errno != ENOENT && errno != ENOTDIR && errno != ESTALE) {
    return FileError("find", path_);
  }
  return absl::DataLossError(absl::StrCat(
      Shown(path_.parent_path()),
      " was deleted or moved while the job ran, so results are missing. Run "
      "the job again"));
}

absl::StatusOr<int> JobLocks::Control(int command, int type, uint64_t begin,
                                      uint64_t end) const {
  struct flock lock = ByteRange(type, static_cast<off_t>(begin),
                                static_cast<off_t>(end - begin));
  if (claim_ != nullptr) command = command == F_OFD_GETLK ? F_GETLK : F_SETLK;
  const auto call = [&] { return fcntl(file_->get(), command, &lock); };
  if (RetryOnInterrupt(call) == 0) return lock.l_type;
  if (errno == EAGAIN || errno == EACCES) return AnotherRunError(path_);
  return absl::FailedPreconditionError(
      absl::StrCat(FileError("lock", path_).message(),
                   ". Put the output on a file system with locks (Lustre needs "
                   "`-o flock`)"));
}

}  // namespace tine::internal::batch
