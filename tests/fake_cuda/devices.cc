// Starting the driver, its devices and their contexts.

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <iterator>
#include <map>
#include <sstream>
#include <string>
#include <utility>

#include "tine/tests/fake_cuda/fake_cuda.h"
#include "tine/tests/fake_cuda/state.h"

namespace tine::fake_cuda {
namespace {

// The process that called cuInit.
std::atomic<pid_t> starter{0};

struct Process {
  std::recursive_mutex mutex;
  std::deque<CUctx_st> contexts;  // By ordinal.
  bool has_virtual_memory = false;
  CUresult sticky = CUDA_SUCCESS;
  std::map<std::string, int> calls;
  std::map<std::string, void (*)()> hooks;
};

struct Offers {
  std::map<std::pair<std::string, int>, void*> functions;
};

// Plain data, since the driver is still called after a thread's destructors.
struct ContextStack {
  CUcontext entries[32];
  size_t size;
};
thread_local ContextStack stack;
thread_local int calls_by_thread;

// Like the real one, it stops at the first entry that names no GPU.
void FindVisibleGpus(Process& process) {
  const char* setting = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream entries(setting ? setting : "0,1");
  for (std::string entry; std::getline(entries, entry, ',');) {
    if (entry != "0" && entry != "1") return;
    if (ContextOfGpu(entry[0] - '0') != nullptr) {
      return process.contexts.clear();
    }
    process.contexts.push_back(
        {entry[0] - '0', static_cast<int>(process.contexts.size())});
  }
}

}  // namespace

Call::Call(const char* function, Needs needs) {
  // Before the lock, which a forked child may find taken.
  if (starter != getpid()) {
    result_ = CUDA_ERROR_NOT_INITIALIZED;
    return;
  }
  Process& process = The<Process>();
  lock_ = std::unique_lock(process.mutex);
  const std::string name(function, std::strcspn(function, "_"));
  ++process.calls[name];
  if (name.starts_with("cu")) ++calls_by_thread;
  if (const auto hook = process.hooks.extract(name)) {
    lock_.unlock();
    hook.mapped()();
    lock_.lock();
  }
  if (needs != Needs::kInit) result_ = process.sticky;
  if (needs == Needs::kContext && CurrentContext() == nullptr) {
    result_ = CUDA_ERROR_INVALID_CONTEXT;
  }
}

bool Offer(const char* name, int version, void* function) {
  return The<Offers>()
      .functions.emplace(std::pair(name, version), function)
      .second;
}

CUcontext CurrentContext() {
  return stack.size == 0 ? nullptr : stack.entries[stack.size - 1];
}

CUcontext ContextOfOrdinal(int ordinal) {
  auto& contexts = The<Process>().contexts;
  const bool exists = ordinal >= 0 && std::cmp_less(ordinal, contexts.size());
  return exists ? &contexts[ordinal] : nullptr;
}

CUcontext ContextOfGpu(int gpu) {
  for (CUctx_st& context : The<Process>().contexts) {
    if (context.gpu == gpu) return &context;
  }
  return nullptr;
}

bool HasVirtualMemory() { return The<Process>().has_virtual_memory; }

CUresult StickyError() { return The<Process>().sticky; }

void Spoil(CUresult error) {
  if (StickyError() == CUDA_SUCCESS) The<Process>().sticky = error;
}

}  // namespace tine::fake_cuda

using namespace tine::fake_cuda;  // NOLINT(google-build-using-namespace)

int TineFakeCudaCalls(const char* function) {
  const Call call(__func__, Needs::kInit);
  if (call.result() != CUDA_SUCCESS) return 0;
  return *function == '\0' ? calls_by_thread : The<Process>().calls[function];
}

void TineFakeCudaBefore(const char* function, void (*hook)()) {
  const Call call(__func__, Needs::kInit);
  if (call.result() == CUDA_SUCCESS) The<Process>().hooks[function] = hook;
}

CUresult cuGetProcAddress(const char* symbol, void** function, int version,
                          cuuint64_t, CUdriverProcAddressQueryResult* found) {
  const auto& functions = The<Offers>().functions;
  const auto entry = functions.find({symbol, version});
  *function = entry == functions.end() ? nullptr : entry->second;
  if (found != nullptr) {
    *found = *function ? CU_GET_PROC_ADDRESS_SUCCESS
                       : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  switch (error) {
#define NAME(suffix)               \
  case CUDA_ERROR_##suffix:        \
    *name = "CUDA_ERROR_" #suffix; \
    return CUDA_SUCCESS
    NAME(ASSERT);
    NAME(HOST_MEMORY_ALREADY_REGISTERED);
    NAME(ILLEGAL_ADDRESS);
    NAME(INVALID_CONTEXT);
    NAME(INVALID_DEVICE);
    NAME(INVALID_HANDLE);
    NAME(INVALID_VALUE);
    NAME(LAUNCH_FAILED);
    NAME(MAP_FAILED);
    NAME(NOT_FOUND);
    NAME(NOT_READY);
    NAME(NOT_INITIALIZED);
    NAME(NOT_SUPPORTED);
    NAME(OPERATING_SYSTEM);
    NAME(OUT_OF_MEMORY);
    NAME(STREAM_CAPTURE_IMPLICIT);
    NAME(STREAM_CAPTURE_INVALIDATED);
    NAME(STREAM_CAPTURE_UNSUPPORTED);
#undef NAME
    default:
      *name = nullptr;
      return CUDA_ERROR_INVALID_VALUE;
  }
}
FAKE_OFFER(cuGetErrorName, 6000);

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (starter != 0 && starter != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  Process& process = The<Process>();
  const std::lock_guard lock(process.mutex);
  if (starter != 0) return CUDA_SUCCESS;
  FindVisibleGpus(process);
  if (process.contexts.empty()) return CUDA_ERROR_NO_DEVICE;
  process.has_virtual_memory = std::getenv("TINE_FAKE_CUDA_NO_VMM") == nullptr;
  starter = getpid();
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuInit, 2000);

CUresult cuDeviceGetCount(int* count) {
  FAKE_CALL(kInit);
  *count = static_cast<int>(The<Process>().contexts.size());
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuDeviceGetCount, 2000);

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  FAKE_CALL(kInit);
  if (!ContextOfOrdinal(ordinal)) return CUDA_ERROR_INVALID_DEVICE;
  *device = ordinal;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuDeviceGet, 2000);

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  FAKE_CALL(kInit);
  if (!ContextOfOrdinal(device)) return CUDA_ERROR_INVALID_DEVICE;
  std::memset(uuid->bytes, 0xf0 + ContextOfOrdinal(device)->gpu, sizeof *uuid);
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuDeviceGetUuid, 11040);

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute,
                              CUdevice device) {
  FAKE_CALL(kInit);
  if (!ContextOfOrdinal(device)) return CUDA_ERROR_INVALID_DEVICE;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      *value = HasVirtualMemory() ? 1 : 0;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      *value = 4;
      return CUDA_SUCCESS;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}
FAKE_OFFER(cuDeviceGetAttribute, 2000);

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  FAKE_CALL(kHealth);
  *context = ContextOfOrdinal(device);
  if (*context == nullptr) return CUDA_ERROR_INVALID_DEVICE;
  if (!std::exchange((*context)->active, true)) {
    Trace("context", (*context)->gpu);
  }
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuDevicePrimaryCtxRetain, 7000);

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags,
                                    int* active) {
  FAKE_CALL(kInit);
  if (!ContextOfOrdinal(device)) return CUDA_ERROR_INVALID_DEVICE;
  *flags = 0;
  *active = ContextOfOrdinal(device)->active ? 1 : 0;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuDevicePrimaryCtxGetState, 7000);

CUresult cuCtxPushCurrent(CUcontext context) {
  FAKE_CALL(kInit);
  if (context == nullptr || stack.size == std::size(stack.entries)) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  stack.entries[stack.size++] = context;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuCtxPushCurrent, 4000);

CUresult cuCtxPopCurrent(CUcontext* context) {
  FAKE_CALL(kInit);
  if (stack.size == 0) return CUDA_ERROR_INVALID_CONTEXT;
  --stack.size;
  if (context != nullptr) *context = stack.entries[stack.size];
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuCtxPopCurrent, 4000);

CUresult cuCtxSetCurrent(CUcontext context) {
  FAKE_CALL(kInit);
  if (stack.size > 0) --stack.size;
  if (context != nullptr) stack.entries[stack.size++] = context;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuCtxSetCurrent, 4000);

CUresult cuCtxGetCurrent(CUcontext* context) {
  FAKE_CALL(kInit);
  *context = CurrentContext();
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuCtxGetCurrent, 4000);

CUresult cuCtxGetDevice(CUdevice* device) {
  FAKE_CALL(kContext);
  *device = CurrentContext()->ordinal;
  return CUDA_SUCCESS;
}
FAKE_OFFER(cuCtxGetDevice, 2000);
