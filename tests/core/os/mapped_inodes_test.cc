#include "tine/core/os/internal/mapped_inodes.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "tine/core/os/fd.h"

namespace tine::internal {
namespace {

TEST(MappedInodesTest, BothWaysNameTheFileAtEachAddress) {
  const Fd file(memfd_create("a name with spaces", MFD_CLOEXEC));
  struct stat info{};
  ASSERT_EQ(fstat(file.get(), &info), 0);
  void* mapped = mmap(nullptr, 100, PROT_READ, MAP_SHARED, file.get(), 0);
  ASSERT_NE(mapped, MAP_FAILED);
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  std::vector<uintptr_t> addresses = {
      address + 99, reinterpret_cast<uintptr_t>(&info), address};
  std::vector<uint64_t> expected = {info.st_ino, 0, info.st_ino};
  EXPECT_EQ(MappedInodes(addresses).value(), expected);
  EXPECT_EQ(MappedInodesFromText(addresses).value(), expected);

  // Nothing is mapped there.
  addresses.push_back(0);
  expected.push_back(0);
  EXPECT_EQ(MappedInodes(addresses).value(), expected);
  munmap(mapped, 100);
}

// A parent may use one way and its child the other.
TEST(MappedInodesTest, BothWaysAgreeOnTheProgramsCode) {
  const std::vector<uintptr_t> code = {
      reinterpret_cast<uintptr_t>(&MappedInodes),
      reinterpret_cast<uintptr_t>(&getpid)};
  EXPECT_NE(MappedInodes(code).value().at(0), 0);
  EXPECT_EQ(MappedInodes(code).value(), MappedInodesFromText(code).value());
}

}  // namespace
}  // namespace tine::internal
