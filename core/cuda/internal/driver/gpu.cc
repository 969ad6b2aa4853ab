#include "tine/core/cuda/internal/driver/gpu.h"

#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

struct OpenGpus {
  std::mutex mutex;
  std::map<int, std::unique_ptr<Gpu>> by_index;
};

absl::StatusOr<int> CountGpus() {
  int count = 0;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().DeviceGetCount(&count), "count GPUs"));
  return count;
}

// Fills in the GPU's index, device and UUID, without starting its context.
absl::Status Identify(int index, Gpu& gpu) {
  gpu.index = index;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().DeviceGet(&gpu.device, index), "find a GPU"));
  CUuuid uuid{};
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().DeviceGetUuid(&uuid, gpu.device), "identify a GPU"));
  gpu.uuid = std::bit_cast<GpuUuid>(uuid);
  return absl::OkStatus();
}

// Formats `uuid` as nvidia-smi -L and CUDA_VISIBLE_DEVICES write it.
std::string ToString(const GpuUuid& uuid) {
  std::string text = "GPU";
  for (size_t i = 0; i < uuid.size(); ++i) {
    const bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    absl::StrAppend(&text, dash ? "-" : "",
                    absl::Hex(uuid[i], absl::kZeroPad2));
  }
  return text;
}

bool Has(const Gpu& gpu, CUdevice_attribute attribute) {
  int value = 0;
  return driver().DeviceGetAttribute(&value, attribute, gpu.device) ==
             CUDA_SUCCESS &&
         value != 0;
}

absl::Status Start(Gpu& gpu) {
  const std::string action = absl::StrCat("start cuda:", gpu.index);
  TINE_RETURN_IF_ERROR(CudaStatus(
      driver().DevicePrimaryCtxRetain(&gpu.context, gpu.device), action));
  const GpuScope scope(gpu);
  size_t free_bytes = 0;
  TINE_RETURN_IF_ERROR(
      CudaStatus(driver().MemGetInfo(&free_bytes, &gpu.total_bytes), action));
  const CUmemAllocationProp properties = ShareableMemoryOn(gpu);
  if (!Has(gpu, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) ||
      !Has(gpu,
           CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) ||
      driver().MemGetAllocationGranularity(&gpu.granularity, &properties,
                                           CU_MEM_ALLOC_GRANULARITY_MINIMUM) !=
          CUDA_SUCCESS) {
    gpu.granularity = 0;
  }
  return absl::OkStatus();
}

CUresult Finish(const Gpu& gpu) {
  const GpuScope scope(gpu);
  const uint64_t start = gpu.Now();
  const CUresult result = driver().CtxSynchronize();
  if (MeansDone(result)) {
    uint64_t known = gpu.finished;
    while (known < start && !gpu.finished.compare_exchange_weak(known, start)) {
    }
  }
  return result;
}

}  // namespace

absl::StatusOr<Gpu*> OpenGpu(int index) {
  TINE_RETURN_IF_ERROR(StartDriver());
  OpenGpus& gpus = PerProcess<OpenGpus>();
  const std::lock_guard lock(gpus.mutex);
  if (const auto open = gpus.by_index.find(index);
      open != gpus.by_index.end()) {
    return open->second.get();
  }
  TINE_ASSIGN_OR_RETURN(const int count, CountGpus());
  TINE_RETURN_IF_ERROR(CheckGpuIndex(index, count));
  auto gpu = std::make_unique<Gpu>();
  TINE_RETURN_IF_ERROR(Identify(index, *gpu));
  TINE_RETURN_IF_ERROR(Start(*gpu));
  return (gpus.by_index[index] = std::move(gpu)).get();
}

absl::StatusOr<Gpu*> OpenGpu(const GpuUuid& uuid) {
  TINE_RETURN_IF_ERROR(StartDriver());
  TINE_ASSIGN_OR_RETURN(const int count, CountGpus());
  for (int index = 0; index < count; ++index) {
    Gpu candidate;
    TINE_RETURN_IF_ERROR(Identify(index, candidate));
    if (candidate.uuid == uuid) return OpenGpu(index);
  }
  return absl::UnavailableError(absl::StrCat(
      "The tensor is on ", ToString(uuid),
      ", which this process cannot see. Add it to CUDA_VISIBLE_DEVICES, or "
      "send a copy made with To(Device::Cpu())"));
}

absl::Status CheckGpuIndex(int index, int count) {
  if (index >= 0 && index < count) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("There is no cuda:", index, ": this process sees ", count,
                   count == 1 ? " GPU" : " GPUs",
                   ". Check the index and CUDA_VISIBLE_DEVICES"));
}

CUmemAllocationProp ShareableMemoryOn(const Gpu& gpu) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = gpu.device;
  return properties;
}

absl::Status SynchronizeGpu(const Gpu& gpu) {
  return CudaStatus(Finish(gpu), "finish the GPU's work");
}

bool TryToFinish(const Gpu& gpu) { return MeansDone(Finish(gpu)); }

absl::Status SynchronizeStream(const Gpu& gpu, CUstream stream) {
  const GpuScope scope(gpu);
  return CudaStatus(driver().StreamSynchronize(stream),
                    "finish a stream's work");
}

}  // namespace tine::internal
