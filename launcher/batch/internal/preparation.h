// A job's preparing stage with its types erased, as the dispatcher sees it.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_PREPARATION_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_PREPARATION_H_

#include <cstdint>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/internal/handle/factory.h"
#include "tine/launcher/pool/future.h"
#include "tine/launcher/process/internal/call/call.h"

namespace tine::internal::batch {

// With one of these, the calls that a job builds go to the preparing workers,
// and what each returns is the one argument of the model's call.
struct Preparation {
  using Submit = absl::FunctionRef<void(const Call&)>;

  template <typename Prepared>
  static absl::Status Forward(const Preparation& stages, FutureHandle call,
                              Submit submit) {
    // The future is gone after this line, so that the value alone holds its
    // tensors, and they can be handed on without a copy.
    absl::StatusOr<Prepared> prepared =
        Factory::Make<Future<Prepared>>(std::move(call)).Get();
    if (!prepared.ok()) return prepared.status();
    submit({stages.model_thunk, stages.model_function,
            WriterOf(*std::move(prepared))});
    return absl::OkStatus();
  }

  // Of the preparing workers.
  Call setup;
  Thunk model_thunk;
  uintptr_t model_function;
  // Forward, for the type that the preparing call returns. Given that call once
  // it has ended, it submits the model's call, or returns the error.
  absl::Status (*forward)(const Preparation&, FutureHandle, Submit);
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_PREPARATION_H_
