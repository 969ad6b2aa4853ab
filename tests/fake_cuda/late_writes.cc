// Work that outlives its process. The kernel may close a killed process's
// files, and so end its leases, before the driver has stopped its kernels. So a
// write to another process's memory is noted in a file while it is queued. If
// its process dies first, the memory's owner runs it, again and again for a
// while.

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "tine/tests/fake_cuda/fake_cuda.h"
#include "tine/tests/fake_cuda/memory.h"
#include "tine/tests/fake_cuda/state.h"

namespace tine::fake_cuda {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kTeardown = std::chrono::milliseconds(500);

struct Fill {
  char file[48];
  size_t offset;
  size_t count;
  int32_t value;
};

struct LateWrites {
  bool watching = false;
  // When each write's process was first seen to be dead.
  std::map<std::string, Clock::time_point> since;
};

std::string PathOf(const std::string& name) {
  return MachineFolder() + "/" + name;
}

void Run(const std::string& name) {
  Fill fill{};
  const int fd = OpenFile(name);
  const bool whole = read(fd, &fill, sizeof fill) == sizeof fill;
  close(fd);
  if (!whole) return;
  for (const auto& [base, range] : The<Memory>().ranges) {
    if (range.physical.file != fill.file || range.kind == Kind::kOpened) {
      continue;
    }
    const Clock::time_point now = Clock::now();
    if (now - The<LateWrites>().since.emplace(name, now).first->second >
        kTeardown) {
      unlink(PathOf(name).c_str());
    } else {
      std::fill_n(
          reinterpret_cast<int32_t*>(range.physical.host.get() + fill.offset),
          fill.count, fill.value);
    }
    return;
  }
}

}  // namespace

std::shared_ptr<void> FillEvenIfKilled(int32_t* to, size_t count,
                                       int32_t value) {
  const auto pointer = reinterpret_cast<CUdeviceptr>(to);
  const Range* range = Find(pointer);
  if (range == nullptr ||
      pointer + count * sizeof value > range->base + range->size ||
      (range->kind != Kind::kOpened &&
       (range->kind != Kind::kVirtual || range->physical.fd >= 0))) {
    return nullptr;
  }
  Fill fill{{}, range->offset + (pointer - range->base), count, value};
  range->physical.file.copy(fill.file, sizeof fill.file - 1);
  mkdir(PathOf("late").c_str(), 0700);
  const std::string name = NewFileName("late/");
  const int fd = CreateHeldFile(name, sizeof fill);
  const std::shared_ptr<std::byte> hold = MapFile(fd, sizeof fill);
  close(fd);
  if (hold == nullptr) return nullptr;
  Answer(hold.get(), fill);
  return {hold.get(), [hold, name](void*) { unlink(PathOf(name).c_str()); }};
}

void WatchForLateWrites() {
  The<LateWrites>().watching = true;
  StartBackgroundWork();
}

void RunLateWrites() {
  if (!The<LateWrites>().watching) return;
  DIR* folder = opendir(PathOf("late").c_str());
  if (folder == nullptr) return;
  while (const dirent* entry = readdir(folder)) {
    const std::string name = std::string("late/") + entry->d_name;
    if (entry->d_name[0] != '.' && !IsHeld(name)) Run(name);
  }
  closedir(folder);
}

}  // namespace tine::fake_cuda
