// No one tells a process that a peer has let go of GPU memory or died, and an
// idle process must not sit on that memory. So a thread looks, ten times a
// second, while there is something to look for.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_SWEEPER_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_SWEEPER_H_

namespace tine::internal {

// Has that thread call `sweep` until it returns false. If the thread cannot
// start, memory comes back at the next allocation instead. Thread-safe.
void KeepSweeping(bool (*sweep)());

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_SWEEPER_H_
