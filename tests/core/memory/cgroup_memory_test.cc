#include "tine/core/memory/internal/cgroup_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/process/process.h"
#include "tine/serialization/share.h"
#include "tine/tests/support/support.h"

namespace tine::internal {
namespace {

namespace fs = std::filesystem;
using test::Fails;

constexpr int64_t kMiB = 1 << 20;

class CgroupFilesTest : public testing::Test {
 protected:
  void Put(const std::string& path, const std::string& text) const {
    fs::create_directories((root_ / path).parent_path());
    test::WriteFile(root_ / path, text);
  }
  void PutMiB(const std::string& path, int64_t mib) const {
    Put("sys/fs/cgroup/" + path, absl::StrCat(mib * kMiB, "\n"));
  }

  void MountVersion2() const {
    Put("proc/self/cgroup", "0::/jobs/one\n");
    Put("proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
    Put("sys/fs/cgroup/jobs/one/memory.max", "max\n");
  }

  absl::Status Check(int64_t mib, int64_t swap_mib = 0) const {
    return MemoryCgroups::Find(root_).CheckRoom(mib * kMiB, swap_mib * kMiB);
  }

  // A little is kept spare.
  void ExpectRoomFor(int64_t mib, int64_t swap_mib = 0) const {
    EXPECT_OK(Check(mib - 2, swap_mib));
    EXPECT_TRUE(Fails(Check(mib, swap_mib),
                      absl::StatusCode::kResourceExhausted,
                      absl::StrCat(" has ", mib * kMiB, " free")));
  }

  const fs::path root_ = test::MakeFolder();
};

TEST_F(CgroupFilesTest, TheFullestOfACgroupAndItsAncestorsCounts) {
  EXPECT_OK(Check(1 << 20));
  MountVersion2();
  EXPECT_OK(Check(1 << 20));
  PutMiB("jobs/memory.max", 1000);
  PutMiB("jobs/memory.current", 950);
  ExpectRoomFor(50);
  PutMiB("jobs/one/memory.max", 100);
  PutMiB("jobs/one/memory.current", 10);
  PutMiB("jobs/memory.current", 500);
  ExpectRoomFor(90);
}

TEST_F(CgroupFilesTest, PageCacheAndSwapAreFreeButSharedMemoryIsNot) {
  MountVersion2();
  PutMiB("jobs/one/memory.max", 100);
  PutMiB("jobs/one/memory.current", 100);
  Put("sys/fs/cgroup/jobs/one/memory.stat",
      absl::StrCat("anon ", 20 * kMiB, "\nfile ", 75 * kMiB, "\nshmem ",
                   45 * kMiB, "\ninactive_file ", 20 * kMiB, "\nactive_file ",
                   10 * kMiB, "\nslab_reclaimable ", 5 * kMiB, "\n"));
  ExpectRoomFor(35);
  ExpectRoomFor(75, /*swap_mib=*/40);
  PutMiB("jobs/one/memory.swap.max", 15);
  PutMiB("jobs/one/memory.swap.current", 5);
  ExpectRoomFor(45, /*swap_mib=*/40);
}

TEST_F(CgroupFilesTest, ReadsVersion1InAContainersSubtree) {
  Put("proc/self/cgroup", "5:cpuset:/other\n4:memory:/jobs/one\n0::/\n");
  Put("proc/self/mountinfo",
      "31 22 0:27 /jobs /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
  Put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  PutMiB("memory/one/memory.limit_in_bytes", 100);
  PutMiB("memory/one/memory.usage_in_bytes", 90);
  Put("sys/fs/cgroup/memory/one/memory.stat",
      absl::StrCat("inactive_file ", kMiB, "\ntotal_inactive_file ", 20 * kMiB,
                   "\ntotal_active_file ", 10 * kMiB, "\n"));
  ExpectRoomFor(40);
  PutMiB("memory/one/memory.memsw.limit_in_bytes", 120);
  PutMiB("memory/one/memory.memsw.usage_in_bytes", 95);
  ExpectRoomFor(55, /*swap_mib=*/40);
}

bool Write(const fs::path& path, int64_t number) {
  return fs::exists(path) &&
         static_cast<bool>(std::ofstream(path) << number << std::flush);
}

// A new cgroup inside this process's own, with no swap; empty if it cannot be.
fs::path MakeCgroup(int64_t limit) {
  std::istringstream lines(test::ReadFile("/proc/self/cgroup"));
  for (std::string line; std::getline(lines, line);) {
    const bool version2 = line.starts_with("0::");
    if (!version2 && line.find(":memory:") == std::string::npos) continue;
    const fs::path folder =
        absl::StrCat("/sys/fs/cgroup", version2 ? "" : "/memory",
                     line.substr(line.rfind(':') + 1), "/tine-test-", getpid());
    if (mkdir(folder.c_str(), 0755) != 0) continue;
    if (version2 ? Write(folder / "memory.max", limit) &&
                       Write(folder / "memory.swap.max", 0)
                 : Write(folder / "memory.limit_in_bytes", limit) &&
                       Write(folder / "memory.memsw.limit_in_bytes", limit)) {
      return folder;
    }
    rmdir(folder.c_str());
  }
  return {};
}

// With a limit of 64 MiB. Gives the statuses of what should fit, and of what
// should not.
std::vector<std::vector<absl::Status>> Allocate(const fs::path& cgroup,
                                                const fs::path& cached) {
  if (!Write(cgroup / "cgroup.procs", getpid())) return {};
  const int file = open(cached.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
  const std::string piece(kMiB, 'x');
  for (int i = 0; i < 48; ++i) {
    if (write(file, piece.data(), piece.size()) < 0 || fdatasync(file) != 0) {
      return {};
    }
  }
  const auto bytes = [](int64_t size, TensorOptions options) {
    options.dtype = DType::kUInt8;
    return Tensor::Empty({size}, options);
  };
  std::vector<absl::StatusOr<Tensor>> kept = {
      bytes(32 * kMiB, {.shared = true})};
  std::vector<absl::Status> refused = {
      bytes(40 * kMiB, {.shared = true}).status(),
      bytes(40 * kMiB, {.recycled = true}).status(),
      Freeze(bytes(40 * kMiB, {}).value()).status()};
  while (kept.back().ok()) kept.push_back(bytes(60'000, {.shared = true}));
  refused.push_back(kept.back().status());
  return {{kept.front().status()}, refused};
}

TINE_TEST_SUITE(RealCgroupTest);

TEST_P(RealCgroupTest, SharedMemoryPastTheLimitIsAnErrorAndNoKill) {
  if (test::kSanitized) {
    GTEST_SKIP() << "A sanitizer's own memory would pass the limit";
  }
  const fs::path cached = test::MakeFolder() / "cached";
  struct statfs disk{};
  if (statfs(cached.parent_path().c_str(), &disk) != 0 ||
      disk.f_type == TMPFS_MAGIC) {
    GTEST_SKIP() << "Files in the temporary folder cannot be reclaimed";
  }
  const fs::path cgroup = MakeCgroup(64 * kMiB);
  if (cgroup.empty()) GTEST_SKIP() << "This process may not make a cgroup";
  const auto statuses =
      Launch(context(), &Allocate, cgroup, cached)->Join(test::kPatience);
  fs::remove(cached);
  EXPECT_TRUE(test::Eventually([&] { return rmdir(cgroup.c_str()) == 0; }));
  ASSERT_OK(statuses);
  ASSERT_EQ(statuses->size(), 2);
  EXPECT_OK(statuses->front().front());
  for (const absl::Status& status : statuses->back()) {
    EXPECT_TRUE(Fails(status, absl::StatusCode::kResourceExhausted,
                      "free of its limit of 67108864"));
  }
}

}  // namespace
}  // namespace tine::internal
