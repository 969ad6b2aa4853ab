// The thread pools of OpenMP and BLAS libraries, where any are loaded.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_THREAD_COUNTS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_THREAD_COUNTS_H_

#include <map>
#include <optional>
#include <string>

namespace tine::internal {

// Adds to `changes` the variables, such as OMP_NUM_THREADS, that ask for
// `threads`. If that is 0, adds those that the user has not set, asking for
// `default_threads`. If both are 0, adds none.
void AddThreadCounts(
    int threads, int default_threads,
    std::map<std::string, std::optional<std::string>>& changes);

// Tells the loaded libraries the counts that those variables now give. The
// libraries read them only as they load, which under fork and forkserver was in
// another process.
void ApplyThreadCounts();

// Ends the calling thread's OpenMP team, which starts again when it is next
// needed. A forked child would otherwise wait for that team for ever.
void PauseOpenMp();

// Like PauseOpenMp, but also ends the threads of LLVM's runtime, which
// otherwise only sleep. That loses the runtime's settings, so it is for a
// forkserver, which must have no other thread.
void EndOpenMp();

// Ends OpenBLAS's threads. OpenBLAS does that itself on fork, which is too late
// for a forkserver's check that it has no other thread.
void PauseOpenBlas();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_THREAD_COUNTS_H_
