// Sleeping on a word of shared memory.

#ifndef TINE_LAUNCHER_INTERNAL_TRANSPORT_FUTEX_H_
#define TINE_LAUNCHER_INTERNAL_TRANSPORT_FUTEX_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "tine/launcher/internal/transport/deadline.h"

namespace tine::internal {

// Sleeps while `word` equals `seen`, at most until `deadline`. It may wake
// early.
void SleepWhile(const std::atomic<uint32_t>& word, uint32_t seen,
                Deadline deadline);
// Returns whether anyone slept.
bool WakeOne(const std::atomic<uint32_t>& word);
void WakeAll(const std::atomic<uint32_t>& word);
// Sets the lowest bit and wakes all in one system call, so that the caller
// cannot be killed or stopped between the two.
absl::Status MakeOddAndWakeAll(std::atomic<uint32_t>& word);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_INTERNAL_TRANSPORT_FUTEX_H_
