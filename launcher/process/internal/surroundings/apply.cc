#include "tine/launcher/process/internal/surroundings/apply.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "tine/core/memory/idle_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/process/internal/surroundings/thread_counts.h"

namespace tine::internal {
namespace {

void ReplaceEnvironment(std::string block) {
  struct Environment {
    std::string block;
    std::vector<char*> pointers;
  };
  // Never freed, as the program may hold what getenv returned.
  auto* kept = new Environment{std::move(block), {}};
  kept->pointers = EnvironmentPointers(kept->block);
  environ = kept->pointers.data();
}

// A forkserver that started as root must not give root back to a program that
// has since dropped it.
absl::Status TakeIdentity(const std::vector<uint32_t>& ids) {
  if (ids.size() < 6) return absl::OkStatus();
  const std::vector<uint32_t> own = CurrentIdentity();
  if (ids == own) return absl::OkStatus();
  const bool same_groups =
      std::equal(ids.begin() + 6, ids.end(), own.begin() + 6, own.end());
  if ((!same_groups && setgroups(ids.size() - 6, ids.data() + 6) != 0) ||
      setresgid(ids[3], ids[4], ids[5]) != 0 ||
      setresuid(ids[0], ids[1], ids[2]) != 0) {
    return ErrnoError(errno, "give the child its parent's user and groups");
  }
  return absl::OkStatus();
}

}  // namespace

void MakeRoomForDescriptors(const Surroundings& surroundings) {
  for (const Surroundings::Limit& wanted : surroundings.limits) {
    rlimit limit{};
    if (wanted.resource != RLIMIT_NOFILE ||
        getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
        wanted.soft <= limit.rlim_cur) {
      continue;
    }
    limit = {wanted.soft, std::max<rlim_t>(wanted.soft, limit.rlim_max)};
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

absl::Status ApplySurroundings(Surroundings surroundings) {
  int floor = 0;
  for (const auto& [number, source] : surroundings.descriptors) {
    floor = std::max(floor, number + 1);
  }
  for (const auto& [number, source] : surroundings.descriptors) {
    TINE_RETURN_IF_ERROR(Descriptor::Vacate(number, floor));
  }
  if (const char* failed = KernelSettings(surroundings).Apply()) {
    return ErrnoError(errno, failed);
  }
  TINE_RETURN_IF_ERROR(TakeIdentity(surroundings.identity));
  prctl(PR_SET_NAME, surroundings.name.c_str());
  if (surroundings.idle_memory_limit != IdleMemoryLimit()) {
    SetIdleMemoryLimit(surroundings.idle_memory_limit);
  }
  if (surroundings.environment) {
    ReplaceEnvironment(*std::move(surroundings.environment));
  }
  ApplyThreadCounts();
  return absl::OkStatus();
}

KernelSettings::KernelSettings(const Surroundings& surroundings)
    : surroundings_(surroundings) {
  for (const auto& [number, source] : surroundings.descriptors) {
    moves_.emplace_back(number, source ? source->get() : -1);
    first_unused_ = std::max(first_unused_, number + 1);
  }
  // So that standard output is in place before standard error copies it.
  std::ranges::sort(moves_);
  for (const int cpu : surroundings.cpus) CPU_SET_S(cpu, sizeof cpus_, cpus_);
}

bool KernelSettings::PlaceDescriptors() {
  for (auto& move : moves_) {
    const int from = move.second;
    if (std::ranges::count(moves_, from, &std::pair<int, int>::first) == 0) {
      continue;
    }
    move.second = fcntl(from, F_DUPFD_CLOEXEC, first_unused_);
    if (move.second < 0) return false;
  }
  // Raw calls: sanitizers would record a vfork child's changes as the parent's.
  return std::ranges::all_of(moves_, [](const std::pair<int, int>& move) {
    return syscall(SYS_dup3, move.second < 0 ? STDOUT_FILENO : move.second,
                   move.first, 0) >= 0;
  });
}

const char* KernelSettings::Apply() {
  const Surroundings& wanted = surroundings_;
  if (wanted.directory && fchdir(wanted.directory->get()) != 0) {
    return "enter the child's directory";
  }
  if (!PlaceDescriptors()) return "give the child its descriptors";
  if (wanted.umask) umask(*wanted.umask);
  for (const Surroundings::Limit& limit : wanted.limits) {
    const rlimit value{limit.soft, limit.hard};
    if (setrlimit(static_cast<__rlimit_resource>(limit.resource), &value) !=
            0 &&
        limit.required) {
      return "set the child's resource limit";
    }
  }
  if (sched_setaffinity(0, sizeof cpus_, cpus_) != 0 && wanted.cpus_required) {
    return "run the child on those CPUs, which its cgroup must allow";
  }
  if (setpriority(PRIO_PROCESS, 0, wanted.priority) != 0 &&
      wanted.priority_required) {
    return "set the child's priority, which only root can raise";
  }
  return nullptr;
}

}  // namespace tine::internal
