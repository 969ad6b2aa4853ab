// Runs inputs through a pool in batches, and finds the input at fault when a
// whole batch fails.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RUN_DISPATCHER_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RUN_DISPATCHER_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tine/launcher/batch/internal/batch_function.h"
#include "tine/launcher/batch/internal/protocol.h"
#include "tine/launcher/batch/options.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal::batch {

struct Dispatch {
  // The inputs to run, by index. There is at least one.
  absl::Span<const size_t> indices;
  absl::FunctionRef<BatchItem(size_t index)> describe;
  // Called once for each input. An error from this or the next ends the run.
  absl::FunctionRef<absl::Status(size_t index, ItemReply reply)> finish;
  // Called after each group of replies, and at least once a `tick_interval`.
  absl::FunctionRef<absl::Status()> tick;
  absl::Duration tick_interval;
};

// Launches a pool, and blocks until every input is finished and the workers
// have exited. Holds only a few batches for each worker at a time.
absl::Status RunBatches(const Context& context, const BatchOptions& options,
                        const BatchFunction& process, const Call& setup,
                        const Dispatch& dispatch);

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RUN_DISPATCHER_H_
