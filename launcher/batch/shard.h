// One process's part of a batch job that several run at once.

#ifndef TINE_LAUNCHER_BATCH_SHARD_H_
#define TINE_LAUNCHER_BATCH_SHARD_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace tine {

struct Shard {
  int index = 0;  // From 0 to count - 1.
  int count = 1;
};

// The rank and size that the mpirun of Open MPI, MPICH or Intel MPI gave this
// process, or else Slurm's srun. Under none of them, and in the shell of
// `srun --pty`, it is the whole job. Does not block, and is as thread-safe as
// getenv. kInvalidArgument if the variables make no sense.
absl::StatusOr<Shard> ShardFromEnvironment();

// "INDEX/COUNT". These make Shard an Abseil flag type.
bool AbslParseFlag(std::string_view text, Shard* shard, std::string* error);
std::string AbslUnparseFlag(Shard shard);

}  // namespace tine

#endif  // TINE_LAUNCHER_BATCH_SHARD_H_
