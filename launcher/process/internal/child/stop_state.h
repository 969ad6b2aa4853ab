// What HandleStopRequests sets up, for the public functions and for a pool's
// worker.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STOP_STATE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STOP_STATE_H_

#include <atomic>
#include <cstdint>

namespace tine::internal {

// Whether SIGTERM has the handler that HandleStopRequests gives it.
bool IsHandlingStopRequests();

// Sets `flag` to 1 now if HandleStopRequests has been called, and otherwise
// when it is. A worker's flag is in the memory that it shares with its pool.
// Call this with null before that memory is unmapped.
void ShowStopHandlingIn(std::atomic<uint32_t>* flag);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STOP_STATE_H_
