#include "tine/launcher/loader/internal/child/worker_main.h"

#include <malloc.h>

#include <memory>
#include <tuple>
#include <utility>

#include "tine/core/memory/idle_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/loader/internal/child/batch_maker.h"
#include "tine/launcher/loader/internal/controls.h"
#include "tine/launcher/loader/internal/packed_value.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {
namespace {

struct WorkerState {
  BatchMaker maker;
  Controls controls;
  int prefetch;
  // A limit that the user set is left alone.
  bool may_keep_more = IdleMemoryLimit() == kDefaultIdleMemoryLimit;
};

// By default, glibc gives each large sample back to the kernel as it is freed,
// and every page of the next one faults. docs/loader.md tells users of this.
void KeepFreedMemory() {
#ifdef M_TRIM_THRESHOLD
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
#endif
}

}  // namespace

absl::Status SetUpLoaderWorker(uintptr_t reader, Invocation& invocation) {
  std::tuple<Controls, int, PackedValue> arguments;
  TINE_RETURN_IF_ERROR(invocation.ReadArguments([&](Decoder& in) {
    if (auto read = Decode<decltype(arguments)>(in)) {
      arguments = *std::move(read);
    }
  }));
  auto& [controls, prefetch, dataset] = arguments;
  std::unique_ptr<Source> source;
  TINE_RETURN_IF_ERROR(std::move(dataset).Unpack([&](Decoder& in) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    source = reinterpret_cast<Source::Reader>(reader)(in);
  }));
  invocation.state() = std::make_shared<WorkerState>(WorkerState{
      BatchMaker(std::move(source), prefetch), std::move(controls), prefetch});
  KeepFreedMemory();
  return absl::OkStatus();
}

absl::Status MakeBatch(uintptr_t /*unused*/, Invocation& invocation) {
  BatchRequest request;
  TINE_RETURN_IF_ERROR(invocation.ReadArguments([&](Decoder& in) {
    request = Decode<BatchRequest>(in).value_or(BatchRequest());
  }));
  WorkerState& state = *static_cast<WorkerState*>(invocation.state().get());
  if (!state.controls.Begin(request.ticket)) {
    return absl::CancelledError("The batch went to another worker");
  }
  const auto abandoned = [&] {
    return state.controls.IsAbandoned(request.run);
  };
  absl::Status status = invocation.WriteResult(
      [&](Encoder& out) { state.maker.Make(request, abandoned, out); });
  const size_t needed =
      WorkerBufferBytes(state.maker.largest_batch_bytes(), state.prefetch);
  if (state.may_keep_more && needed > IdleMemoryLimit()) {
    SetIdleMemoryLimit(needed);
  }
  return status;
}

}  // namespace tine::internal
