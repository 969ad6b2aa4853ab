// Replaces all of core/cuda in a build that found no CUDA Toolkit. Calls that
// need a GPU fail with the remedy.

#include <utility>

#include "tine/core/cuda/devices.h"
#include "tine/core/cuda/internal/gpu_memory.h"
#include "tine/core/cuda/internal/standing_leases.h"
#include "tine/core/cuda/internal/worker.h"
#include "tine/core/cuda/stream.h"

namespace tine {
namespace {

absl::Status NoToolkit() {
  return absl::UnavailableError(
      "tine was built without CUDA. Install the CUDA Toolkit 12.0 or later, "
      "set CUDA_HOME to it, and build again");
}

}  // namespace

namespace cuda {

absl::StatusOr<int> DeviceCount() { return NoToolkit(); }
absl::StatusOr<int> CurrentDevice() { return NoToolkit(); }
absl::Status SetCurrentDevice(int) { return NoToolkit(); }
absl::Status Synchronize(int) { return NoToolkit(); }
absl::StatusOr<MemoryInfo> GetMemoryInfo(int) { return NoToolkit(); }
void ReleaseIdleMemory() {}
absl::Status WaitForBorrowers(absl::Duration) { return absl::OkStatus(); }

absl::StatusOr<Stream> Stream::Create(int) { return NoToolkit(); }
// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
absl::Status Stream::Synchronize() const { return NoToolkit(); }
Stream CurrentStream(int device) { return Stream::Borrow(device, nullptr); }
StreamScope::StreamScope(Stream stream)
    : stream_(std::move(stream)), outer_(nullptr) {}
StreamScope::~StreamScope() = default;

}  // namespace cuda

namespace internal {

absl::Status AdoptGpu(int) { return NoToolkit(); }
absl::Status FinishGpuWork() { return absl::OkStatus(); }
bool HasBorrowers() { return false; }

absl::StatusOr<StoragePtr> AllocateOnGpu(int, size_t) { return NoToolkit(); }
absl::StatusOr<StoragePtr> WrapGpuMemory(
    int, std::byte*, size_t, bool,
    std::shared_ptr<const void>) {  // NOLINT(*-unnecessary-value-param)
  return NoToolkit();
}
void NoteForeignUse(const Storage&) {}
absl::StatusOr<StoragePtr> ImportGpuStorage(const Handle&) {
  return NoToolkit();
}
absl::Status CopyToGpu(GpuPointer, const void*, size_t) { return NoToolkit(); }
absl::Status CopyFromGpu(void*, GpuPointer, size_t) { return NoToolkit(); }
absl::Status CopyWithinGpu(GpuPointer, GpuPointer, absl::Span<const CopyLoop>,
                           size_t) {
  return NoToolkit();
}
absl::Status ZeroOnGpu(GpuPointer, size_t) { return NoToolkit(); }
absl::StatusOr<bool> CanPin() { return false; }
absl::Status PinMapping(const Mapping&) { return NoToolkit(); }
absl::StatusOr<StoragePtr> AllocateLegacy(int, size_t) { return NoToolkit(); }
absl::StatusOr<LegacyHandle> ExportLegacy(GpuPointer) { return NoToolkit(); }
absl::StatusOr<StoragePtr> OpenLegacy(const LegacyHandle&, bool) {
  return NoToolkit();
}

void NoteChannel(const DescriptorPtr&, const DescriptorPtr&) {}
absl::StatusOr<Handle> PackHandle(const Handle& handle, const DescriptorPtr&,
                                  SentFlags&) {
  return handle;
}
absl::Status UnpackHandle(Handle&, const DescriptorPtr&, SocketKind) {
  return absl::OkStatus();
}
void ReleaseStandingLeases() {}

}  // namespace internal
}  // namespace tine
