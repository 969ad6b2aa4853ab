// Words of shared memory by which a loader takes back batches that it has asked
// its workers for, without killing a worker or waiting for one.

#ifndef TINE_LAUNCHER_LOADER_INTERNAL_CONTROLS_H_
#define TINE_LAUNCHER_LOADER_INTERNAL_CONTROLS_H_

#include <cstdint>
#include <tuple>

#include "absl/status/statusor.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

// Runs and tickets are those of BatchRequest.
struct Controls {
  static absl::StatusOr<Controls> Make();

  // A worker drops a batch of an abandoned run between two samples.
  void Abandon(uint64_t run) const;
  bool IsAbandoned(uint64_t run) const;

  // A worker begins a request, and the parent withdraws one. Whichever comes
  // second gets false. A replacement may begin a request again.
  bool Begin(uint64_t ticket) const;
  bool Withdraw(uint64_t ticket) const;

  Tensor words;
  static constexpr auto kTineFields = std::tuple(&Controls::words);
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_LOADER_INTERNAL_CONTROLS_H_
