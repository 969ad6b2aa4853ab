// Tensor files on a file system that cannot map them, and with too little
// memory.

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <optional>
#include <string>

#include "gtest/gtest.h"
#include "tine/core/memory/idle_memory.h"
#include "tine/launcher/process/process.h"
#include "tine/serialization/formats/npy.h"
#include "tine/serialization/formats/safetensors.h"
#include "tine/serialization/share.h"
#include "tine/tests/serialization/formats/files.h"
#include "tine/tests/support/failing_allocations.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

namespace fs = std::filesystem;
using test::Exposed;
using Tensors = std::map<std::string, Tensor>;

// From now on, mapping the next file that is opened fails with `error`.
bool RefuseToMapTheNextFile(int error) {
  const int next = open("/dev/null", O_RDONLY | O_CLOEXEC);
  close(next);
  sock_filter program[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[4])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(next), 0, 1),
      BPF_STMT(BPF_RET | BPF_K,
               SECCOMP_RET_ERRNO | static_cast<uint32_t>(error)),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter{std::size(program), program};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

absl::StatusOr<std::optional<Tensors>> ReadUnmappable(const fs::path& folder,
                                                      int error) {
  if (!RefuseToMapTheNextFile(error)) return std::nullopt;
  const absl::StatusOr<Tensor> array = ReadNpy(folder / "a.npy");
  if (!array.ok()) return array.status();
  absl::StatusOr<TensorFile> file = ReadSafetensors(folder / "a.safetensors");
  if (!file.ok()) return file.status();
  return Tensors{{"array", *array}, {"weight", file->tensors.at("weight")}};
}

TINE_TEST_SUITE(UnmappableFileTest);

TEST_P(UnmappableFileTest, IsReadIntoSealedMemory) {
  const fs::path folder = test::MakeFolder();
  const Tensor sample = ReadNpy(Fixture("npy/float32.npy")).value();
  ASSERT_OK(WriteNpy(folder / "a.npy", sample));
  ASSERT_OK(WriteSafetensors(folder / "a.safetensors", {{{"weight", sample}}}));
  for (const int error : {ENODEV, EINVAL}) {
    const auto read = Launch(context(), &ReadUnmappable, folder, error)
                          ->Join(test::kPatience);
    ASSERT_OK(read);
    if (!read->has_value()) {
      GTEST_SKIP() << "This system has no seccomp filters";
    }
    const Tensors& tensors = read->value();
    ExpectSample(tensors.at("array"), "float32");
    ExpectSample(tensors.at("weight"), "float32");
    EXPECT_TRUE(tensors.at("weight").is_shared());
    EXPECT_FALSE(tensors.at("weight").is_writable());
    EXPECT_NE(test::ReadFile("/proc/self/maps").find("tine-frozen"),
              std::string::npos);
  }
}

TEST_F(FolderTest, AFailedAllocationFailsOneCallAndLeavesNothingBehind) {
  const fs::path npy = Fixture("npy/fortran.npy");
  const fs::path unaligned = Fixture("safetensors/unaligned.safetensors");
  const fs::path index = Fixture("safetensors/model.safetensors.index.json");
  const fs::path output = Path("output");
  const std::string npy_bytes = Contents(npy);
  const std::string bytes = Contents(Fixture("safetensors/shapes.safetensors"));
  const Tensor sample = ReadNpy(npy).value();
  const TensorFile file{{{"a", sample}}};
  const int descriptors = test::DescriptorCount();

  const auto check = [&](absl::FunctionRef<absl::Status()> call) {
    const auto scenario = [&] {
      const absl::Status status = Exposed(call);
      EXPECT_TRUE(status.ok() || absl::IsResourceExhausted(status)) << status;
      if (status.ok()) fs::remove(output);
      EXPECT_TRUE(Listing().empty());
    };
    EXPECT_GT(test::FailEachAllocation(scenario), 0);
    EXPECT_GT(test::FailEachAllocation(scenario, INT64_MAX), 0);
  };
  check([&] { return ReadNpy(npy).status(); });
  check([&] { return ParseNpy(npy_bytes).status(); });
  check([&] { return EncodeNpy(sample).status(); });
  check([&] { return WriteNpy(output, sample); });
  check([&] { return ReadSafetensors(unaligned).status(); });
  check([&] { return ReadSafetensors(index).status(); });
  check([&] { return ParseSafetensors(bytes).status(); });
  check([&] { return WriteSafetensors(output, file); });
  check([&] { return Share(file.tensors).status(); });
  check([&] { return Freeze(file.tensors).status(); });
  ReleaseIdleMemory();
  EXPECT_EQ(test::DescriptorCount(), descriptors);
}

}  // namespace
}  // namespace tine
