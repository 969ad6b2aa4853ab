// Tensors that other programs are given, or give, as a descriptor and a layout.

#include "tine/core/tensor/cpu_ipc.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <limits>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/tests/support/support.h"
#include "tine/tine.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using test::Fails;
using test::kPatience;
using testing::ElementsAre;

TINE_TEST_SUITE(CpuIpcTest);

// A plain memfd of the floats 0 to 7.
Fd MakeFile(unsigned flags = MFD_ALLOW_SEALING, int seals = 0) {
  Fd file(memfd_create("test", flags | MFD_CLOEXEC));
  const float values[] = {0, 1, 2, 3, 4, 5, 6, 7};
  EXPECT_EQ(write(file.get(), values, sizeof values), sizeof values);
  if (seals != 0) {
    EXPECT_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
  }
  return file;
}

Fd Reopen(const Fd& file, int flags) {
  const std::string path = "/proc/self/fd/" + std::to_string(file.get());
  return Fd(open(path.c_str(), flags | O_CLOEXEC));
}

float FloatAt(const Fd& file, int64_t byte) {
  float value = -1;
  EXPECT_EQ(pread(file.get(), &value, sizeof value, byte), sizeof value);
  return value;
}

absl::Status Write42(const Tensor& tensor) {
  const auto values = tensor.values<float>();
  if (values.ok()) values->front() = 42;
  return values.status();
}

TEST_P(CpuIpcTest, AWorkerWritesTheOtherProgramsMemory) {
  const Fd file = MakeFile();
  const Tensor tensor =
      OpenSharedTensor(file.get(), {.shape = {2, 3}, .byte_offset = 8}).value();
  EXPECT_THAT(tensor.ToVector<float>().value(), ElementsAre(2, 3, 4, 5, 6, 7));
  auto pool = LaunchPool(context(), {.workers = 1}).value();
  EXPECT_OK(pool.Submit(&Write42, tensor).Get(kPatience));
  EXPECT_EQ(FloatAt(file, 8), 42);
  EXPECT_NE(ftruncate(file.get(), 0), 0);
}

TEST_P(CpuIpcTest, ReadOnlyMemoryStaysSo) {
  std::vector<Fd> files;
  files.push_back(MakeFile(MFD_ALLOW_SEALING, F_SEAL_WRITE));
  files.push_back(Reopen(MakeFile(MFD_ALLOW_SEALING, F_SEAL_SHRINK), O_RDONLY));
  files.push_back(MakeFile());
  // F_SEAL_FUTURE_WRITE, from Linux 5.1.
  if (fcntl(files.back().get(), F_ADD_SEALS, 0x10) != 0) files.pop_back();
  const Tensor frozen = Freeze(Tensor::Zeros({8}).value()).value();
  files.push_back(ExportSharedTensor(frozen).value().fd);
  const Tensor shared = Tensor::Zeros({8}, {.shared = true}).value();
  const Tensor view =
      Tensor::Wrap(shared.values<float>()->data(), {8}, {.writable = false})
          .value();
  files.push_back(ExportSharedTensor(view).value().fd);
  for (const Fd& file : files) {
    const Tensor tensor = OpenSharedTensor(file.get(), {.shape = {8}}).value();
    EXPECT_TRUE(tensor.is_shared());
    EXPECT_TRUE(Fails(Launch(context(), &Write42, tensor)->Join(kPatience),
                      Code::kFailedPrecondition, "read-only"));
    EXPECT_LT(pwrite(ExportSharedTensor(tensor)->fd.get(), "x", 1, 0), 0);
  }
}

TEST_P(CpuIpcTest, AnExportOutlivesItsProcess) {
  const auto make = [] {
    const Tensor tensor =
        Tensor::FromValues<float>({2, 3}, {1, 2, 3, 4, 5, 6}, {.shared = true})
            .value();
    ExportedTensor column =
        ExportSharedTensor(tensor.Select(1, 1).value()).value();
    return std::tuple(std::move(column.fd), column.layout.strides,
                      column.layout.byte_offset);
  };
  const auto [fd, strides, offset] =
      Launch(context(), make)->Join(kPatience).value();
  EXPECT_EQ(FloatAt(fd, offset), 2);
  const Tensor column =
      OpenSharedTensor(fd.get(), {DType::kFloat32, {2}, strides, offset})
          .value();
  EXPECT_THAT(column.ToVector<float>().value(), ElementsAre(2, 5));
}

TEST(CpuIpcChecksTest, ALayoutMustFitTheFile) {
  const Fd file = MakeFile();
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  for (const TensorLayout& layout : std::vector<TensorLayout>{
           {.shape = {9}},
           {.shape = {-1}},
           {.shape = {8}, .byte_offset = 4},
           {.shape = {1}, .byte_offset = 2},
           {.shape = {1}, .byte_offset = -4},
           {.shape = {1}, .byte_offset = kMost},
           {.shape = {2}, .strides = {-1}},
           {.shape = {2}, .strides = {8}},
           {.shape = {2, 2}, .strides = {1}},
           {.dtype = static_cast<DType>(200), .shape = {1}}}) {
    EXPECT_TRUE(
        Fails(OpenSharedTensor(file.get(), layout), Code::kInvalidArgument));
  }
  EXPECT_TRUE(Fails(OpenSharedTensor(file.get(), {.shape = {kMost, kMost}}),
                    Code::kResourceExhausted));
  EXPECT_TRUE(
      Fails(OpenSharedTensor(file.get(),
                             {.shape = {5}, .strides = {int64_t{1} << 62}}),
            Code::kResourceExhausted));
  EXPECT_THAT(
      OpenSharedTensor(file.get(),
                       {.shape = {2}, .strides = {-7}, .byte_offset = 28})
          ->ToVector<float>()
          .value(),
      ElementsAre(7, 0));
}

TEST(CpuIpcChecksTest, RefusesWhatCouldShrinkOrIsNoFile) {
  const auto open = [](const Fd& fd) {
    return OpenSharedTensor(fd.get(), {.shape = {1}});
  };
  EXPECT_TRUE(
      Fails(open(MakeFile(0)), Code::kFailedPrecondition, "MFD_ALLOW_SEALING"));
  EXPECT_TRUE(Fails(open(Reopen(MakeFile(), O_RDONLY)),
                    Code::kFailedPrecondition, "F_SEAL_SHRINK"));
  EXPECT_TRUE(
      Fails(open(Reopen(MakeFile(), O_WRONLY)), Code::kInvalidArgument));
  EXPECT_TRUE(Fails(open(Fd()), Code::kInvalidArgument));
  EXPECT_TRUE(Fails(open(Fd(memfd_create("empty", MFD_CLOEXEC))),
                    Code::kInvalidArgument, "ftruncate"));
  EXPECT_TRUE(Fails(ExportSharedTensor(Tensor::Zeros({1}).value()),
                    Code::kInvalidArgument, "Share"));
  EXPECT_TRUE(Fails(ExportSharedTensor(Tensor()), Code::kInvalidArgument));
}

}  // namespace
}  // namespace tine
