#include "tine/core/os/internal/cpu_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/proc_file.h"

// Null unless an OpenMP runtime is linked.
extern "C" {
[[gnu::weak]] int omp_get_num_places();
[[gnu::weak]] int omp_get_place_num_procs(int place);
[[gnu::weak]] void omp_get_place_proc_ids(int place, int* ids);
}

namespace tine::internal {
namespace {

using Words = std::vector<std::string_view>;

// Under OMP_PROC_BIND, the OpenMP runtime pins the main thread to one "place"
// (a set of CPUs) as it loads, which hides the original affinity mask. The
// runtime's places together are that mask.
void AddOpenMpPlaces(std::vector<int>& cpus) {
  if (omp_get_num_places == nullptr || omp_get_num_places() == 0) return;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    const size_t start = cpus.size();
    cpus.resize(start + omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cpus.data() + start);
  }
  std::ranges::sort(cpus);
  cpus.erase(std::unique(cpus.begin(), cpus.end()), cpus.end());
}

bool ListsCpu(std::string_view controllers) {
  return absl::StrContains(absl::StrCat(",", controllers, ","), ",cpu,");
}

std::optional<int> QuotaIn(const std::string& folder, bool version2) {
  const std::string text =
      version2 ? ReadProcFile(folder + "/cpu.max")
               : absl::StrCat(ReadProcFile(folder + "/cpu.cfs_quota_us"), " ",
                              ReadProcFile(folder + "/cpu.cfs_period_us"));
  const Words words =
      absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  int64_t quota = 0;
  int64_t period = 0;
  if (words.size() != 2 || !absl::SimpleAtoi(words[0], &quota) ||
      !absl::SimpleAtoi(words[1], &period) || quota <= 0 || period <= 0) {
    return std::nullopt;
  }
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

// The process's cgroup, relative to the one that is mounted.
std::string_view OwnCgroup(std::string_view memberships, bool version2,
                           std::string_view mounted) {
  for (const std::string_view line : absl::StrSplit(memberships, '\n')) {
    const Words fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (version2 ? !fields[1].empty() : !ListsCpu(fields[1])) continue;
    if (mounted == "/") return fields[2];
    if (fields[2].starts_with(mounted)) return fields[2].substr(mounted.size());
  }
  return "";
}

}  // namespace

std::vector<int> AllowedCpus() {
  // Room for 8,192 CPUs, the most that Linux can be built for.
  cpu_set_t masks[8];
  std::vector<int> cpus;
  if (sched_getaffinity(getpid(), sizeof masks, masks) == 0) {
    const size_t count = CPU_COUNT_S(sizeof masks, masks);
    for (int cpu = 0; cpus.size() < count; ++cpu) {
      if (CPU_ISSET_S(cpu, sizeof masks, masks)) cpus.push_back(cpu);
    }
  }
  AddOpenMpPlaces(cpus);
  return cpus;
}

std::optional<int> CgroupCpuQuota(const std::string& root) {
  const std::string memberships = ReadProcFile(root + "/proc/self/cgroup");
  const std::string mounts = ReadProcFile(root + "/proc/self/mountinfo");
  std::optional<int> tightest;
  for (const std::string_view line : absl::StrSplit(mounts, '\n')) {
    // "id parent device root mountpoint ... - type source options"
    const Words fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    const bool version2 = type == "cgroup2";
    if (!version2 && (type != "cgroup" || !ListsCpu(fields.back()))) continue;
    std::string_view path = OwnCgroup(memberships, version2, fields[3]);
    while (true) {
      const std::optional<int> quota =
          QuotaIn(absl::StrCat(root, fields[4], path), version2);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      const size_t slash = path.rfind('/');
      if (slash == std::string_view::npos) break;
      path = path.substr(0, slash);
    }
  }
  return tightest;
}

int AvailableCpuCount(const std::string& root) {
  const int allowed = std::max(1, static_cast<int>(AllowedCpus().size()));
  return std::min(allowed, CgroupCpuQuota(root).value_or(allowed));
}

}  // namespace tine::internal
