// The thread pools of OpenMP and BLAS libraries, where any are loaded.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_THREAD_COUNTS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_THREAD_COUNTS_H_

#include <map>
#include <optional>
#include <string>

namespace tine::internal {

// Adds the variables for `threads`; or, if that is 0, those for
// `default_threads` that the user has not set. 0 for both adds none.
void AddThreadCounts(
    int threads, int default_threads,
    std::map<std::string, std::optional<std::string>>& changes);

// Tells the loaded libraries what the variables now say. They read them only as
// they load, which under fork and forkserver is long past.
void ApplyThreadCounts();

// Ends the calling thread's OpenMP team, which starts again when it is next
// needed. A forked child would wait for that team for ever.
void PauseOpenMp();

// The same, for a forkserver, which must have no other thread. LLVM's runtime
// only puts its team to sleep unless it is told to forget its settings too.
void EndOpenMp();

// The same for OpenBLAS, which does so itself on fork, but only after a
// forkserver has counted threads.
void PauseOpenBlas();

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_SURROUNDINGS_THREAD_COUNTS_H_
