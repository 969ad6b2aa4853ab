#include "tine/launcher/process/internal/parent/oom_kills.h"

#include <algorithm>

#include "absl/time/time.h"
#include "tine/core/os/internal/out_of_memory.h"

namespace tine::internal {

void OomKills::Read() {
  good_until_ = DeadlineAfter(absl::Seconds(1));
  CatchOutOfMemory([this] {
    if (!cgroups_) cgroups_ = MemoryCgroups::Find(root_);
    count_ = cgroups_->CountOomKills();
  }).IgnoreError();
}

std::optional<int64_t> OomKills::CountAtStart() {
  if (Clock::now() >= good_until_) Read();
  return count_;
}

bool OomKills::ExplainsDeath(int64_t count_at_start) {
  Read();
  const int64_t before = std::max(count_at_start, explained_);
  if (count_.value_or(0) <= before) return false;
  explained_ = before + 1;
  return true;
}

}  // namespace tine::internal
