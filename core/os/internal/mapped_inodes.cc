#include "tine/core/os/internal/mapped_inodes.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/strings/str_split.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/proc_file.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr const char* kMaps = "/proc/self/maps";

// struct procmap_query and PROCMAP_QUERY of Linux 6.11, which older headers
// lack.
struct MapQuery {
  uint64_t size = sizeof(MapQuery);
  uint64_t flags = 0;
  uint64_t address = 0;
  uint64_t unused_range[5] = {};
  uint64_t inode = 0;
  uint64_t unused_names[4] = {};
};
constexpr auto kQueryMap = _IOWR('f', 17, MapQuery);

}  // namespace

absl::StatusOr<std::vector<uint64_t>> MappedInodes(
    std::span<const uintptr_t> addresses) {
  TINE_ASSIGN_OR_RETURN(
      DescriptorPtr maps,
      Descriptor::Open(OnFork::kClose, "read /proc/self/maps",
                       [] { return open(kMaps, O_RDONLY | O_CLOEXEC); }));
  std::vector<uint64_t> inodes;
  inodes.reserve(addresses.size());
  for (const uintptr_t address : addresses) {
    MapQuery query{.address = address};
    if (ioctl(maps->get(), kQueryMap, &query) != 0) {
      maps = nullptr;  // The process may have no second descriptor to spare.
      return MappedInodesFromText(addresses);
    }
    inodes.push_back(query.inode);
  }
  return inodes;
}

absl::StatusOr<std::vector<uint64_t>> MappedInodesFromText(
    std::span<const uintptr_t> addresses) {
  TINE_ASSIGN_OR_RETURN(const std::string maps, TryReadProcFile(kMaps));
  std::vector<uint64_t> inodes(addresses.size());
  for (const std::string_view line :
       absl::StrSplit(maps, '\n', absl::SkipEmpty())) {
    // "begin-end permissions offset device inode path"
    char* dash = nullptr;
    const uintptr_t begin = std::strtoull(&line.front(), &dash, 16);
    const uintptr_t end = std::strtoull(dash + 1, nullptr, 16);
    for (size_t i = 0; i < addresses.size(); ++i) {
      if (addresses[i] < begin || addresses[i] >= end) continue;
      const std::vector<std::string_view> fields =
          absl::StrSplit(line, absl::MaxSplits(' ', 4));
      inodes[i] = std::strtoull(&fields.at(4).front(), nullptr, 10);
    }
  }
  return inodes;
}

}  // namespace tine::internal
