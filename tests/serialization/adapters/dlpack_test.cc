#include "tine/serialization/adapters/dlpack.h"

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "gtest/gtest.h"

namespace tine {
namespace {

using Floats = std::vector<float>;

// Another library's tensor: 2 by 2 floats, after one that is not part of it.
template <typename Managed>
struct Foreign {
  Foreign() {
    managed.dl_tensor = {.data = values,
                         .device = {kDLCPU, 0},
                         .ndim = 2,
                         .dtype = {kDLFloat, 32, 1},
                         .shape = shape,
                         .strides = nullptr,
                         .byte_offset = sizeof(float)};
    managed.manager_ctx = &deletions;
    managed.deleter = [](Managed* self) {
      ++*static_cast<int*>(self->manager_ctx);
    };
    if constexpr (requires { managed.version; }) managed.version = {1, 0};
  }

  float values[5] = {-1, 0, 1, 2, 3};
  int64_t shape[2] = {2, 2};
  int deletions = 0;
  Managed managed = {};
};

template <typename Managed>
class DLPack : public testing::Test {
 protected:
  static Managed* Export(const Tensor& tensor) {
    if constexpr (std::is_same_v<Managed, DLManagedTensor>) {
      return ToLegacyDLPack(tensor).value();
    } else {
      return ToDLPack(tensor).value();
    }
  }
};

using BothStructs = testing::Types<DLManagedTensorVersioned, DLManagedTensor>;
TYPED_TEST_SUITE(DLPack, BothStructs);

TYPED_TEST(DLPack, ExportDescribesTheViewAndKeepsItsMemory) {
  auto memory = std::make_shared<Floats>(6);
  const std::weak_ptr<Floats> watcher = memory;
  float* first = memory->data();
  TypeParam* managed =
      this->Export(*Tensor::Wrap(first, {2, 3}, {.owner = std::move(memory)})
                        ->Slice(1, 1, 3));
  const DLTensor& view = managed->dl_tensor;
  EXPECT_EQ(static_cast<char*>(view.data) + view.byte_offset,
            static_cast<void*>(first + 1));
  EXPECT_EQ(view.device.device_type, kDLCPU);
  EXPECT_EQ(Dims(view.shape, view.ndim), Dims({2, 2}));
  EXPECT_EQ(Dims(view.strides, view.ndim), Dims({3, 1}));
  EXPECT_FALSE(watcher.expired());
  managed->deleter(managed);
  EXPECT_TRUE(watcher.expired());
}

TYPED_TEST(DLPack, ImportViewsTheMemoryUntilTheLastViewIsGone) {
  Foreign<TypeParam> foreign;
  Tensor row = *FromDLPack(&foreign.managed).value().Select(0, 1);
  EXPECT_EQ(row.raw_data(), &foreign.values[3]);
  EXPECT_TRUE(row.is_writable());
  EXPECT_EQ(foreign.deletions, 0);
  row = Tensor();
  EXPECT_EQ(foreign.deletions, 1);
}

TYPED_TEST(DLPack, ImportTakesNegativeStridesAndNoDeleter) {
  Foreign<TypeParam> foreign;
  int64_t strides[] = {-1, 2};
  foreign.managed.dl_tensor.strides = strides;
  foreign.managed.dl_tensor.byte_offset = 2 * sizeof(float);
  foreign.managed.deleter = nullptr;
  const Tensor tensor = FromDLPack(&foreign.managed).value();
  EXPECT_EQ(tensor.ToVector<float>().value(), Floats({1, 3, 0, 2}));
}

TYPED_TEST(DLPack, EveryTypeComesBackAsTheSameSharedMemory) {
  // In the order of DType, as dlpack.h numbers them.
  constexpr int kCodes[] = {2, 2, 2, 4, 0,  0,  0,  0,  1,
                            1, 1, 1, 6, 10, 12, 11, 13, 14};
  for (int number = 0; number < std::ssize(kCodes); ++number) {
    const auto dtype = static_cast<DType>(number);
    for (const std::vector<int64_t>& shape :
         {std::vector<int64_t>{2, 3}, {}, {0, 3}}) {
      const Tensor sent =
          Tensor::Zeros(shape, {.dtype = dtype, .shared = true}).value();
      TypeParam* managed = this->Export(sent);
      EXPECT_EQ(managed->dl_tensor.dtype.code, kCodes[number]);
      EXPECT_EQ(managed->dl_tensor.dtype.bits, 8 * DTypeSize(dtype));
      const Tensor back = FromDLPack(managed).value();
      EXPECT_EQ(back.ToString(), sent.ToString());
      EXPECT_EQ(back.raw_data(), sent.raw_data());
      EXPECT_EQ(back.is_shared(), sent.is_shared());
    }
  }
}

TYPED_TEST(DLPack, ARefusedImportSaysWhyAndIsDeletedOnce) {
  const std::pair<void (*)(DLTensor&), std::string> cases[] = {
      {[](DLTensor& t) { t.device.device_type = kDLVulkan; }, "device type 7"},
      {[](DLTensor& t) { t.device.device_type = kDLMetal; }, "device type 8"},
      {[](DLTensor& t) { t.dtype = {kDLComplex, 64, 1}; }, "No DType"},
      {[](DLTensor& t) { t.dtype.lanes = 4; }, "4 lanes"},
      {[](DLTensor& t) { t.ndim = -1; }, "shape"},
      {[](DLTensor& t) { t.ndim = 1000; }, "limit of 32"},
      {[](DLTensor& t) { t.shape = nullptr; }, "shape"},
      {[](DLTensor& t) { t.shape[0] = -2; }, "negative"},
      {[](DLTensor& t) { t.data = nullptr; }, "null"},
      {[](DLTensor& t) { t.byte_offset = 1; }, "aligned"},
  };
  for (const auto& [spoil, reason] : cases) {
    Foreign<TypeParam> foreign;
    spoil(foreign.managed.dl_tensor);
    const absl::Status status = FromDLPack(&foreign.managed).status();
    EXPECT_NE(status.message().find(reason), std::string::npos) << status;
    EXPECT_EQ(foreign.deletions, 1) << reason;
  }
  EXPECT_FALSE(FromDLPack(static_cast<TypeParam*>(nullptr)).ok());
}

TEST(VersionedDLPack, CarriesReadOnlyBothWays) {
  Foreign<DLManagedTensorVersioned> foreign;
  foreign.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor tensor = FromDLPack(&foreign.managed).value();
  EXPECT_FALSE(tensor.is_writable());
  EXPECT_EQ(ToLegacyDLPack(tensor).status().code(),
            absl::StatusCode::kFailedPrecondition);
  EXPECT_FALSE(FromDLPack(*ToDLPack(tensor))->is_writable());
  EXPECT_TRUE(FromDLPack(*ToDLPack(*tensor.Clone()))->is_writable());
}

TEST(VersionedDLPack, RefusesAnotherMajorVersion) {
  Foreign<DLManagedTensorVersioned> foreign;
  foreign.managed.version.major = 2;
  EXPECT_EQ(FromDLPack(&foreign.managed).status().code(),
            absl::StatusCode::kUnimplemented);
  EXPECT_EQ(foreign.deletions, 1);
}

}  // namespace
}  // namespace tine
