#ifndef TINE_LAUNCHER_PROCESS_SEED_H_
#define TINE_LAUNCHER_PROCESS_SEED_H_

#include <cstdint>

namespace tine {

// A random number that stays the same in this process, and differs in every
// other: each child, rank, worker and replacement. Seed a global generator with
// it, or they will all draw the same numbers. For draws that a later run can
// repeat, seed with a worker's index, a rank or a loader's seeds instead.
uint64_t ProcessSeed();

}  // namespace tine

#endif  // TINE_LAUNCHER_PROCESS_SEED_H_
