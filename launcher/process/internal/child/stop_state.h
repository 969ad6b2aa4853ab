// What HandleStopRequests sets up, for the public functions and for a pool's
// worker.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STOP_STATE_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STOP_STATE_H_

#include <atomic>
#include <cstdint>

namespace tine::internal {

// Has `flag` be 1 from when this process handles stop requests, which may be
// now. A pool reads it from shared memory. Null ends that.
void ShowStopHandlingIn(std::atomic<uint32_t>* flag);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_STOP_STATE_H_
