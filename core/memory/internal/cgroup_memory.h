// Checks that this process's cgroups have room for more shared memory. Past a
// cgroup's limit the kernel gives no error: it kills one of the processes.

#ifndef TINE_CORE_MEMORY_INTERNAL_CGROUP_MEMORY_H_
#define TINE_CORE_MEMORY_INTERNAL_CGROUP_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace tine::internal {

// Of this process's cgroup (version 1 or 2) and its ancestors, those that have
// a memory limit.
class MemoryCgroups {
 public:
  // `root` is put before every path that is read, so that tests can supply
  // their own /proc and /sys; otherwise it is "".
  static MemoryCgroups Find(const std::string& root);

  // kResourceExhausted unless `bytes` more fit in each of them now. What the
  // kernel can reclaim counts as free: the page cache, and as much of the
  // machine's `free_swap` as the cgroup may use.
  absl::Status CheckRoom(size_t bytes, int64_t free_swap) const;

  // How many of its processes the kernel has killed for lack of memory, at any
  // limit or the machine's; nothing if it keeps no such count.
  std::optional<int64_t> CountOomKills() const;

 private:
  struct Cgroup {
    std::string folder;
    bool version2;
  };

  std::vector<Cgroup> limited_;
  // The file with that count, of the nearest cgroup that has one.
  std::string events_;
};

// Calls CheckRoom for the real cgroups, but only once for each MiB that it is
// asked about, so that small allocations cost nothing. Thread-safe.
absl::Status CheckCgroupsHaveRoom(size_t bytes);

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_CGROUP_MEMORY_H_
