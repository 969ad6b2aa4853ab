#include "tine/launcher/batch/shard.h"

#include <sys/types.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "tine/core/os/internal/status.h"

namespace tine {
namespace {

// Empty if the variable is not set.
std::string_view Variable(const char* name) {
  return absl::NullSafeStringView(std::getenv(name));
}

// Whether this process was started from the shell of `srun --pty`. That shell
// is task 0 of its step, but no other task runs what is typed in it.
bool IsInSlurmShell() {
  if (Variable("SLURM_PTY_PORT").empty()) return false;
  // The tasks of an srun that is typed in that shell inherit the port too. Such
  // a task is this very process, or a script whose input is not a terminal.
  pid_t task = 0;
  if (!absl::SimpleAtoi(Variable("SLURM_TASK_PID"), &task)) return true;
  if (task == getpid()) return false;
  std::error_code unknown;
  const std::filesystem::path input = std::filesystem::read_symlink(
      absl::StrCat("/proc/", task, "/fd/0"), unknown);
  return unknown || input.native().starts_with("/dev/pts/");
}

// Whether PMI's variables only repeat Slurm's, as srun's pmi2 plugin makes
// them. The mpiexec of MPICH and of Intel MPI also sets MPI_LOCALNRANKS.
bool PmiIsFromSrun() {
  return Variable("MPI_LOCALNRANKS").empty() &&
         Variable("PMI_RANK") == Variable("SLURM_PROCID") &&
         Variable("PMI_SIZE") == Variable("SLURM_STEP_NUM_TASKS");
}

}  // namespace

absl::StatusOr<Shard> ShardFromEnvironment() {
  struct Source {
    const char* rank_name;
    const char* size_name;
    bool applies;
  };
  // MPI comes first, since under Slurm its ranks inherit their daemon's
  // variables. SLURM_NTASKS would not do: an sbatch script has it too, and is
  // one process.
  const Source sources[] = {
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", true},
      {"PMI_RANK", "PMI_SIZE", !PmiIsFromSrun()},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", !IsInSlurmShell()}};
  for (const auto& [rank_name, size_name, applies] : sources) {
    const char* rank = std::getenv(rank_name);
    const char* size = std::getenv(size_name);
    if (!applies || rank == nullptr || size == nullptr) continue;
    const std::string text = absl::StrCat(rank, "/", size);
    Shard shard;
    std::string error;
    if (AbslParseFlag(text, &shard, &error)) return shard;
    return absl::InvalidArgumentError(
        absl::StrCat(rank_name, "/", size_name, " is \"",
                     internal::Printable(text), "\". ", error));
  }
  return Shard();
}

bool AbslParseFlag(std::string_view text, Shard* shard, std::string* error) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits('/', 1));
  Shard parsed;
  if (absl::SimpleAtoi(parts.first, &parsed.index) &&
      absl::SimpleAtoi(parts.second, &parsed.count) && parsed.index >= 0 &&
      parsed.index < parsed.count) {
    *shard = parsed;
    return true;
  }
  *error = "A shard is I/N with I from 0 to N-1, such as 0/4";
  return false;
}

std::string AbslUnparseFlag(Shard shard) {
  return absl::StrCat(shard.index, "/", shard.count);
}

}  // namespace tine
