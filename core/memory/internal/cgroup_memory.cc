#include "tine/core/memory/internal/cgroup_memory.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <initializer_list>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/proc_file.h"

namespace tine::internal {
namespace {

using Words = std::vector<std::string_view>;

// Small enough that sums of it do not overflow.
constexpr int64_t kNoLimit = int64_t{1} << 60;

// The most that is allocated between two checks, and so is kept spare.
constexpr size_t kUncheckedBytes = 1 << 20;

int64_t ReadNumber(const std::string& path, int64_t otherwise) {
  int64_t number = 0;
  return absl::SimpleAtoi(ReadProcFile(path), &number)
             ? std::min(number, kNoLimit)
             : otherwise;
}

// Version 2 spells no limit as "max", and version 1 as a huge number.
int64_t LimitOf(const std::string& folder, bool version2) {
  return ReadNumber(
      folder + (version2 ? "/memory.max" : "/memory.limit_in_bytes"), kNoLimit);
}

// Of the lines "name number" that have one of `names`.
int64_t SumOfLines(std::string_view text,
                   std::initializer_list<std::string_view> names) {
  int64_t sum = 0;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::pair<std::string_view, std::string_view> entry =
        absl::StrSplit(line, ' ');
    if (int64_t bytes = 0; std::ranges::count(names, entry.first) > 0 &&
                           absl::SimpleAtoi(entry.second, &bytes)) {
      sum += bytes;
    }
  }
  return sum;
}

int64_t SumOfStatistics(const std::string& folder,
                        std::initializer_list<std::string_view> names) {
  return SumOfLines(ReadProcFile(folder + "/memory.stat"), names);
}

// The free bytes, given that `unused` are left under the limit. Shared memory
// is not on the lists of file pages, so it does not count as reclaimable.
int64_t FreeInVersion2(const std::string& folder, int64_t unused,
                       int64_t free_swap) {
  const int64_t swap = ReadNumber(folder + "/memory.swap.max", kNoLimit) -
                       ReadNumber(folder + "/memory.swap.current", 0);
  return unused + std::clamp<int64_t>(swap, 0, free_swap) +
         SumOfStatistics(folder,
                         {"active_file", "inactive_file", "slab_reclaimable"});
}

// Version 1 does not say how much of the kernel's own memory is reclaimable.
// All of it counts, so that no allocation which would fit is refused.
int64_t FreeInVersion1(const std::string& folder, int64_t unused,
                       int64_t free_swap) {
  const int64_t with_swap =
      ReadNumber(folder + "/memory.memsw.limit_in_bytes", kNoLimit) -
      ReadNumber(folder + "/memory.memsw.usage_in_bytes", 0);
  return std::min(unused + free_swap, with_swap) +
         ReadNumber(folder + "/memory.kmem.usage_in_bytes", 0) +
         SumOfStatistics(folder, {"total_active_file", "total_inactive_file"});
}

bool ListsMemory(std::string_view controllers) {
  return absl::StrContains(absl::StrCat(",", controllers, ","), ",memory,");
}

// The process's cgroup, relative to the one that is mounted.
std::string_view OwnCgroup(std::string_view memberships, bool version2,
                           std::string_view mounted) {
  for (const std::string_view line : absl::StrSplit(memberships, '\n')) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (version2 ? !fields[1].empty() : !ListsMemory(fields[1])) continue;
    if (mounted == "/") return fields[2];
    if (fields[2].starts_with(mounted)) return fields[2].substr(mounted.size());
  }
  return "";
}

// A process may be moved or given a limit at any time, but looking for its
// cgroups costs as much as allocating a MiB does.
struct KnownCgroups {
  std::mutex mutex;
  std::chrono::steady_clock::time_point good_until;
  MemoryCgroups cgroups;
};

constinit std::atomic<size_t> unchecked_bytes{0};

}  // namespace

MemoryCgroups MemoryCgroups::Find(const std::string& root) {
  const std::string memberships = ReadProcFile(root + "/proc/self/cgroup");
  const std::string mounts = ReadProcFile(root + "/proc/self/mountinfo");
  MemoryCgroups found;
  for (const std::string_view line : absl::StrSplit(mounts, '\n')) {
    // "id parent device root mountpoint ... - type source options"
    const Words fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    const bool version2 = type == "cgroup2";
    if (!version2 && (type != "cgroup" || !ListsMemory(fields.back()))) {
      continue;
    }
    std::string_view path = OwnCgroup(memberships, version2, fields[3]);
    while (true) {
      std::string folder = absl::StrCat(root, fields[4], path);
      if (std::string events =
              folder + (version2 ? "/memory.events" : "/memory.oom_control");
          found.events_.empty() && access(events.c_str(), R_OK) == 0) {
        found.events_ = std::move(events);
      }
      if (LimitOf(folder, version2) < kNoLimit) {
        found.limited_.push_back({std::move(folder), version2});
      }
      const size_t slash = path.rfind('/');
      if (slash == std::string_view::npos) break;
      path = path.substr(0, slash);
    }
  }
  return found;
}

absl::Status MemoryCgroups::CheckRoom(size_t bytes, int64_t free_swap) const {
  // The pages' tables and index are charged too.
  const auto needed =
      static_cast<int64_t>(bytes + bytes / 128 + kUncheckedBytes);
  for (const auto& [folder, version2] : limited_) {
    const int64_t limit = LimitOf(folder, version2);
    const int64_t unused =
        limit - ReadNumber(folder + (version2 ? "/memory.current"
                                              : "/memory.usage_in_bytes"),
                           0);
    if (needed <= unused) continue;
    const int64_t free = version2 ? FreeInVersion2(folder, unused, free_swap)
                                  : FreeInVersion1(folder, unused, free_swap);
    if (needed <= free) continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        "Cannot reserve ", bytes, " bytes of shared memory: the cgroup ",
        folder, " has ", std::max<int64_t>(free, 0), " free of its limit of ",
        limit,
        ". Free some memory, or raise the container's or the job's limit"));
  }
  return absl::OkStatus();
}

std::optional<int64_t> MemoryCgroups::CountOomKills() const {
  const std::string text = events_.empty() ? "" : ReadProcFile(events_);
  if (!absl::StrContains(text, "oom_kill ")) return std::nullopt;
  return SumOfLines(text, {"oom_kill"});
}

absl::Status CheckCgroupsHaveRoom(size_t bytes) {
  if ((unchecked_bytes += bytes) < kUncheckedBytes) return absl::OkStatus();
  KnownCgroups& known = PerProcess<KnownCgroups>();
  const std::lock_guard lock(known.mutex);
  if (const auto now = std::chrono::steady_clock::now();
      now >= known.good_until) {
    known.cgroups = MemoryCgroups::Find("");
    known.good_until = now + std::chrono::seconds(1);
  }
  struct sysinfo machine{};
  sysinfo(&machine);
  absl::Status room = known.cgroups.CheckRoom(
      bytes, static_cast<int64_t>(machine.freeswap * machine.mem_unit));
  // After a refusal, even the smallest allocation is checked.
  if (room.ok()) unchecked_bytes = 0;
  return room;
}

}  // namespace tine::internal
