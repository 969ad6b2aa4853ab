#include "tine/core/os/internal/descriptor.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tine/core/os/fd.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/witness.h"

namespace tine::internal {
namespace {

constexpr int kFirstAfterStdio = 3;

// The descriptors that stay open in the child that this thread is forking.
constinit thread_local std::span<Descriptor* const> spared_by_fork;

using FileId = std::pair<dev_t, ino_t>;

// Zeros if `fd` is not open.
FileId IdOf(int fd) {
  struct stat info{};
  fstat(fd, &info);
  return {info.st_dev, info.st_ino};
}

// All of tine's descriptors, indexed by number. Their fork flags are copied
// here so that a new child, which pays a page fault for each page that it
// writes, need not touch the Descriptor objects.
struct Table {
  struct Entry {
    Descriptor* owner = nullptr;
    // The owner's copy of the number, which is set to -1 if it is lost.
    int* number = nullptr;
    bool close_on_fork = false;
  };

  Table() { AfterForkInChild(&CloseInChild); }

  static void CloseInChild() {
    const ForkGuard guard;
    Table& table = Inherited<Table>(guard);
    table.CheckWitness();
    table.witness = -1;
    std::vector<Entry>& entries = table.entries;
    for (size_t fd = 0; fd < entries.size(); ++fd) {
      if (!entries[fd].close_on_fork ||
          std::ranges::count(spared_by_fork, entries[fd].owner) > 0) {
        continue;
      }
      close(static_cast<int>(fd));
      entries[fd] = {};
    }
  }

  Descriptor* Find(int fd) const {
    return static_cast<size_t>(fd) < entries.size() ? entries[fd].owner
                                                    : nullptr;
  }

  void CheckWitness() {
    if (witness < 0) return;
    const int saved = errno;
    const FileId found = IdOf(witness);
    errno = saved;
    if (found == witness_id) return;
    witness = -1;
    for (Entry& entry : entries) {
      if (entry.number != nullptr) *entry.number = -1;
      entry = {};
    }
  }

  std::vector<Entry> entries;
  int witness = -1;
  FileId witness_id;
};

absl::StatusOr<DescriptorPair> MakePair(std::string_view action,
                                        int (*make)(int*)) {
  const ForkGuard guard;
  int ends[2];
  if (make(ends) != 0) return ErrnoError(errno, action);
  Fd second(ends[1]);
  DescriptorPtr first = Descriptor::Adopt(guard, OnFork::kClose, ends[0]);
  return DescriptorPair{
      std::move(first),
      Descriptor::Adopt(guard, OnFork::kClose, second.release())};
}

}  // namespace

void SetWitness(const Descriptor& descriptor) {
  const ForkGuard guard;
  Table& table = Inherited<Table>(guard);
  table.witness = descriptor.get();
  table.witness_id = IdOf(table.witness);
}

void CheckWitness() {
  const ForkGuard guard;
  Inherited<Table>(guard).CheckWitness();
}

absl::StatusOr<DescriptorPtr> Descriptor::Open(OnFork on_fork,
                                               std::string_view action,
                                               absl::FunctionRef<int()> open) {
  const ForkGuard guard;
  const int fd = open();
  if (fd < 0) return ErrnoError(errno, action);
  return Adopt(guard, on_fork, fd);
}

absl::StatusOr<DescriptorPtr> Descriptor::Duplicate(OnFork on_fork, int fd) {
  return Open(on_fork, "duplicate a descriptor",
              [fd] { return fcntl(fd, F_DUPFD_CLOEXEC, kFirstAfterStdio); });
}

absl::StatusOr<DescriptorPtr> Descriptor::Reopen(OnFork on_fork,
                                                 std::string_view action,
                                                 int fd, int flags) {
  const std::string path = ProcPathOf(fd);
  return Open(on_fork, action,
              [&] { return open(path.c_str(), flags | O_CLOEXEC); });
}

DescriptorPtr Descriptor::Adopt(const ForkGuard& guard, OnFork on_fork,
                                int fd) {
  Fd owned(fd);
  // In a program that closed its stdout, a stray printf must not reach a
  // tensor.
  if (fd < kFirstAfterStdio) {
    Fd moved(fcntl(fd, F_DUPFD_CLOEXEC, kFirstAfterStdio));
    if (moved.valid()) owned = std::move(moved);
  }
  auto descriptor = std::make_shared<Descriptor>(guard, on_fork, owned.get());
  std::ignore = owned.release();
  return descriptor;
}

absl::StatusOr<DescriptorPair> Descriptor::MakeSocketPair() {
  return MakePair("make a socket pair", [](int* ends) {
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
  });
}

absl::StatusOr<DescriptorPair> Descriptor::MakePipe() {
  return MakePair("make a pipe",
                  [](int* ends) { return pipe2(ends, O_CLOEXEC); });
}

absl::Status Descriptor::Vacate(int fd, int floor) {
  const ForkGuard guard;
  Table& table = Inherited<Table>(guard);
  Descriptor* owner = table.Find(fd);
  if (owner == nullptr) return absl::OkStatus();
  const int moved = fcntl(fd, F_DUPFD_CLOEXEC, floor);
  if (moved < 0) return ErrnoError(errno, "move a descriptor");
  Fd copy(moved);
  // First, since it may throw.
  if (table.entries.size() <= static_cast<size_t>(moved)) {
    table.entries.resize(moved + 1);
  }
  if (table.witness == fd) table.witness = moved;
  owner->Unregister(guard);
  close(fd);
  owner->fd_ = copy.release();
  owner->Register(guard);
  return absl::OkStatus();
}

pid_t Descriptor::ForkSparing(std::initializer_list<Descriptor*> spared) {
  spared_by_fork = spared;
  const pid_t pid = fork();
  spared_by_fork = {};
  if (pid == 0) {
    for (Descriptor* descriptor : spared) descriptor->origin_ = Origin();
  }
  return pid;
}

bool Descriptor::IsHeld(int fd) {
  const ForkGuard guard;
  CheckWitness();
  return Inherited<Table>(guard).Find(fd) != nullptr;
}

Descriptor::Descriptor(const ForkGuard& guard, OnFork on_fork, int fd)
    : fd_(fd), on_fork_(on_fork) {
  CheckWitness();
  Register(guard);
}

Descriptor::~Descriptor() {
  if (get() < 0) return;
  const ForkGuard guard;
  CheckWitness();
  if (fd_ < 0) return;
  Unregister(guard);
  close(fd_);
}

void Descriptor::set_on_fork(OnFork on_fork) {
  if (get() < 0) return;
  const ForkGuard guard;
  on_fork_ = on_fork;
  origin_ = Origin();
  Register(guard);
}

void Descriptor::Register(const ForkGuard& guard) {
  std::vector<Table::Entry>& entries = Inherited<Table>(guard).entries;
  if (entries.size() <= static_cast<size_t>(fd_)) entries.resize(fd_ + 1);
  // The kernel gave the number out again, so the program closed its last
  // holder.
  if (entries[fd_].owner != nullptr && entries[fd_].owner != this) {
    *entries[fd_].number = -1;
  }
  entries[fd_] = {.owner = this,
                  .number = &fd_,
                  .close_on_fork = on_fork_ == OnFork::kClose};
}

void Descriptor::Unregister(const ForkGuard& guard) const {
  Table& table = Inherited<Table>(guard);
  table.entries[fd_] = {};
  if (table.witness == fd_) table.witness = -1;
}

std::string ProcPathOf(int fd) { return absl::StrCat("/proc/self/fd/", fd); }

}  // namespace tine::internal
