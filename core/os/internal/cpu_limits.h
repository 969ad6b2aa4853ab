// Finds how many CPUs this process may use, from its affinity mask and its
// cgroup's quota.

#ifndef TINE_CORE_OS_INTERNAL_CPU_LIMITS_H_
#define TINE_CORE_OS_INTERNAL_CPU_LIMITS_H_

#include <optional>
#include <string>
#include <vector>

namespace tine::internal {

// The CPUs that the process may use, whichever thread asks, in rising order.
std::vector<int> AllowedCpus();

// The tightest CPU quota on this process's cgroup (version 1 or 2) and its
// ancestors, rounded up to whole CPUs. `root` is put before every path that is
// read, so that tests can supply their own /proc and /sys; otherwise it is "".
std::optional<int> CgroupCpuQuota(const std::string& root);

// The number of AllowedCpus or the cgroup's quota, whichever is less; at least
// 1.
int AvailableCpuCount(const std::string& root);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_CPU_LIMITS_H_
