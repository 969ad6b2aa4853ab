// A progress bar on standard error. Not thread-safe.

#ifndef TINE_LAUNCHER_BATCH_INTERNAL_RUN_PROGRESS_H_
#define TINE_LAUNCHER_BATCH_INTERNAL_RUN_PROGRESS_H_

#include <cstdint>

#include "absl/time/time.h"
#include "tine/launcher/batch/options.h"

namespace tine::internal::batch {

class ProgressBar {
 public:
  static constexpr absl::Duration kInterval = absl::Milliseconds(200);

  // Draws nothing unless it is `wanted` and standard error is a terminal.
  ProgressBar(bool wanted, int64_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Erase(); }

  // Draws at most once an interval.
  void Update(const BatchReport& report);
  // Makes way for other text, until the next update.
  void Erase();

 private:
  bool enabled_;
  int64_t total_;
  bool drawn_ = false;
  absl::Duration next_draw_ = absl::ZeroDuration();
};

}  // namespace tine::internal::batch

#endif  // TINE_LAUNCHER_BATCH_INTERNAL_RUN_PROGRESS_H_
