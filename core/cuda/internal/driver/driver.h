// Loads the CUDA driver, libcuda.so.1, at run time, so that programs need not
// link it. All of tine's driver calls go through the table of functions here.
// Most callers also need GpuScope, in gpu.h.

#ifndef TINE_CORE_CUDA_INTERNAL_DRIVER_DRIVER_H_
#define TINE_CORE_CUDA_INTERNAL_DRIVER_DRIVER_H_

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Each function, without its "cu", and the version of its PFN_ typedef. Asking
// for the toolkit's version instead could give another signature.
#define TINE_CUDA_FUNCTIONS(X)                   \
  X(CtxGetCurrent, 4000)                         \
  X(CtxGetDevice, 2000)                          \
  X(CtxPopCurrent, 4000)                         \
  X(CtxPushCurrent, 4000)                        \
  X(CtxSetCurrent, 4000)                         \
  X(CtxSynchronize, 2000)                        \
  X(DeviceGet, 2000)                             \
  X(DeviceGetAttribute, 2000)                    \
  X(DeviceGetCount, 2000)                        \
  X(DeviceGetUuid, 11040)                        \
  X(DevicePrimaryCtxGetState, 7000)              \
  X(DevicePrimaryCtxRetain, 7000)                \
  X(EventCreate, 2000)                           \
  X(EventDestroy, 4000)                          \
  X(EventQuery, 2000)                            \
  X(EventRecord, 2000)                           \
  X(GetErrorName, 6000)                          \
  X(Init, 2000)                                  \
  X(IpcCloseMemHandle, 4010)                     \
  X(IpcGetMemHandle, 4010)                       \
  X(IpcOpenMemHandle, 11000)                     \
  X(KernelGetFunction, 12000)                    \
  X(LaunchKernel, 4000)                          \
  X(LibraryGetKernel, 12000)                     \
  X(LibraryLoadData, 12000)                      \
  X(MemAddressFree, 10020)                       \
  X(MemAddressReserve, 10020)                    \
  X(MemAlloc, 3020)                              \
  X(MemCreate, 10020)                            \
  X(MemExportToShareableHandle, 10020)           \
  X(MemFree, 3020)                               \
  X(MemGetAddressRange, 3020)                    \
  X(MemGetAllocationGranularity, 10020)          \
  X(MemGetAllocationPropertiesFromHandle, 10020) \
  X(MemGetInfo, 3020)                            \
  X(MemHostGetDevicePointer, 3020)               \
  X(MemHostRegister, 6050)                       \
  X(MemHostUnregister, 4000)                     \
  X(MemImportFromShareableHandle, 10020)         \
  X(MemMap, 10020)                               \
  X(MemRelease, 10020)                           \
  X(MemRetainAllocationHandle, 11000)            \
  X(MemSetAccess, 10020)                         \
  X(MemUnmap, 10020)                             \
  X(Memcpy2DAsync, 3020)                         \
  X(MemcpyDtoDAsync, 3020)                       \
  X(MemcpyDtoHAsync, 3020)                       \
  X(MemcpyHtoDAsync, 3020)                       \
  X(MemsetD8Async, 3020)                         \
  X(PointerGetAttribute, 4000)                   \
  X(StreamCreate, 2000)                          \
  X(StreamDestroy, 4000)                         \
  X(StreamIsCapturing, 10000)                    \
  X(StreamQuery, 2000)                           \
  X(StreamSynchronize, 2000)                     \
  X(StreamWaitEvent, 3020)                       \
  X(StreamWriteValue64, 11070)                   \
  X(ThreadExchangeStreamCaptureMode, 10010)

namespace tine::internal {

struct Driver {
#define TINE_CUDA_MEMBER(name, version) \
  PFN_cu##name##_v##version name = nullptr;
  TINE_CUDA_FUNCTIONS(TINE_CUDA_MEMBER)
#undef TINE_CUDA_MEMBER
};

// Loads the driver and calls cuInit, once. Thread-safe.
absl::Status StartDriver();

// Whether StartDriver has succeeded in this process. Does not block.
bool DriverHasStarted();

// The driver's functions. Call it only after StartDriver has succeeded.
const Driver& driver();

// Whether `result` is an error after which every CUDA call in the process
// fails, as a failed kernel's is.
bool IsStickyError(CUresult result);

// OK, or "Cannot <action>: <the error's name>" with a fitting code.
absl::Status CudaStatus(CUresult result, std::string_view action);

// Counts the GPUs in a short-lived child, so that CUDA does not start in this
// process, which can then still fork.
absl::StatusOr<int> CountDevicesInChild();

inline CUdeviceptr ToDevicePointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

inline std::byte* FromDevicePointer(CUdeviceptr pointer) {
  return reinterpret_cast<std::byte*>(pointer);  // NOLINT(*-no-int-to-ptr)
}

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_DRIVER_DRIVER_H_
