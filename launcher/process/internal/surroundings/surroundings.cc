#include "tine/launcher/process/internal/surroundings/surroundings.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "tine/core/memory/idle_memory.h"
#include "tine/core/os/internal/cpu_limits.h"
#include "tine/core/os/internal/proc_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"
#include "tine/launcher/process/internal/surroundings/thread_counts.h"

namespace tine::internal {
namespace {

using Changes = std::map<std::string, std::optional<std::string>>;

absl::Status Invalid(const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

bool HasZeroByte(std::string_view text) {
  return text.find('\0') != std::string_view::npos;
}

absl::Status CheckOptions(const ProcessOptions& options) {
  for (const auto& [name, value] : options.environment) {
    if (name.empty() || name.find('=') != std::string::npos ||
        HasZeroByte(name) || HasZeroByte(value.value_or(""))) {
      return Invalid("The variable \"", Printable(name),
                     "\" needs a name without '=', and no zero bytes");
    }
  }
  if (options.threads < 0) return Invalid("`threads` cannot be negative");
  if (options.memory_limit != 0 && options.memory_limit < (1 << 20)) {
    return Invalid("`memory_limit` is in bytes, and ", options.memory_limit,
                   " is too few. Give at least 1 MiB, or 0 for no limit");
  }
  if (options.priority && (*options.priority < -20 || *options.priority > 19)) {
    return Invalid("`priority` is a nice value, from -20 to 19");
  }
  const int64_t cpu_count =
      options.cpus.empty() ? 0 : sysconf(_SC_NPROCESSORS_CONF);
  for (const int cpu : options.cpus) {
    if (cpu < 0 || cpu >= cpu_count) {
      return Invalid("There is no CPU ", cpu, "; choose from 0 to ",
                     cpu_count - 1);
    }
  }
  return absl::OkStatus();
}

std::string ChangedEnvironment(const Changes& changes) {
  std::string block;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (changes.empty() ||
        !changes.contains(std::string(text.substr(0, text.find('='))))) {
      block.append(text).push_back('\0');
    }
  }
  for (const auto& [name, value] : changes) {
    if (value) block.append(name).append("=").append(*value).push_back('\0');
  }
  return block;
}

absl::StatusOr<DescriptorPtr> OpenPath(const std::string& path, int flags) {
  if (HasZeroByte(path)) return Invalid("A path cannot hold a zero byte");
  // O_NONBLOCK, or a FIFO would block with forks held off.
  const std::string action = absl::StrCat("open ", Printable(path));
  TINE_ASSIGN_OR_RETURN(
      DescriptorPtr file, Descriptor::Open(OnFork::kClose, action, [&] {
        return open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK,
                    0666);
      }));
  if ((flags & O_PATH) == 0) fcntl(file->get(), F_SETFL, flags & O_APPEND);
  return file;
}

absl::Status AddStream(int fd, const Stdio& stdio, bool inherited,
                       Surroundings& out) {
  using Kind = Stdio::Kind;
  const bool input = fd == STDIN_FILENO;
  const bool is_output_only =
      stdio.kind == Kind::kAppend ||
      (NeedsOwnPipe(stdio) && stdio.kind != Kind::kPipe);
  if ((input && is_output_only) ||
      (stdio.kind == Kind::kSameAsOutput && fd != STDERR_FILENO)) {
    return Invalid(
        "Input is Inherit, Null, File, Pipe or Descriptor, and only standard "
        "error can be SameAsOutput");
  }
  if (NeedsOwnPipe(stdio)) return absl::OkStatus();
  DescriptorPtr source;
  if (stdio.kind == Kind::kDescriptor) {
    TINE_ASSIGN_OR_RETURN(
        source, Descriptor::Duplicate(OnFork::kClose, stdio.descriptor));
  } else if (stdio.kind == Kind::kFile || stdio.kind == Kind::kAppend) {
    // Always appending lets a pool's workers, or two streams, share the file.
    const int output = O_WRONLY | O_CREAT | O_APPEND |
                       (stdio.kind == Kind::kFile ? O_TRUNC : 0);
    TINE_ASSIGN_OR_RETURN(source,
                          OpenPath(stdio.path, input ? O_RDONLY : output));
  } else if (stdio.kind == Kind::kInherit && fcntl(fd, F_GETFD) >= 0 &&
             !(input && isatty(fd) != 0)) {
    if (inherited) return absl::OkStatus();
    TINE_ASSIGN_OR_RETURN(source, Descriptor::Duplicate(OnFork::kClose, fd));
  } else if (stdio.kind != Kind::kSameAsOutput) {
    TINE_ASSIGN_OR_RETURN(source, OpenPath("/dev/null", O_RDWR));
  }
  out.descriptors.emplace_back(fd, std::move(source));
  return absl::OkStatus();
}

absl::Status AddDescriptors(const ProcessOptions& options, bool inherited,
                            Surroundings& out) {
  // The user's numbers first: what is opened here could take a closed one.
  for (const Stdio* stdio : {&options.standard_input, &options.standard_output,
                             &options.standard_error}) {
    if (stdio->kind != Stdio::Kind::kDescriptor) continue;
    const int flags = fcntl(stdio->descriptor, F_GETFL);
    const int wrong = stdio == &options.standard_input ? O_WRONLY : O_RDONLY;
    if (flags < 0 || (flags & O_ACCMODE) == wrong) {
      return Invalid("Cannot give descriptor ", stdio->descriptor,
                     " to a child as a stream: it must be open for ",
                     wrong == O_WRONLY ? "reading" : "writing");
    }
  }
  for (const auto& [number, fd] : options.descriptors) {
    if (number <= STDERR_FILENO || fcntl(fd, F_GETFD) < 0 ||
        Descriptor::IsHeld(fd)) {
      return Invalid("Cannot pass descriptor ", fd, " as ", number,
                     ": it must be open, and its new number at least 3");
    }
    // The child moves what is in the way to numbers above the highest.
    if (const int64_t limit = sysconf(_SC_OPEN_MAX); number >= limit - 16) {
      return Invalid("Cannot pass a descriptor as ", number,
                     ", so near the limit of ", limit,
                     "; choose a lower number, or raise `ulimit -n`");
    }
    TINE_ASSIGN_OR_RETURN(DescriptorPtr copy,
                          Descriptor::Duplicate(OnFork::kClose, fd));
    out.descriptors.emplace_back(number, std::move(copy));
  }
  TINE_RETURN_IF_ERROR(AddStream(0, options.standard_input, inherited, out));
  TINE_RETURN_IF_ERROR(AddStream(1, options.standard_output, inherited, out));
  return AddStream(2, options.standard_error, inherited, out);
}

absl::Status AddLimits(const ProcessOptions& options, bool inherited,
                       Surroundings& out) {
  const auto current = [](int resource) {
    rlimit limit{};
    getrlimit(static_cast<__rlimit_resource>(resource), &limit);
    return limit;
  };
  for (int resource = 0; !inherited && resource < RLIM_NLIMITS; ++resource) {
    const rlimit limit = current(resource);
    out.limits.push_back({resource, limit.rlim_cur, limit.rlim_max});
  }
  for (const ResourceLimit& limit : options.limits) {
    if (limit.resource < 0 || limit.resource >= RLIM_NLIMITS) {
      return Invalid(limit.resource, " is not one of the RLIMIT_ constants");
    }
    const uint64_t hard = limit.hard.value_or(current(limit.resource).rlim_max);
    if (limit.soft > hard) {
      return Invalid("The soft limit ", limit.soft, " on resource ",
                     limit.resource, " is above its hard limit, ", hard);
    }
    out.limits.push_back({limit.resource, limit.soft, hard, true});
  }
  return absl::OkStatus();
}

// umask() cannot read the mask without setting it under other threads, so it
// serves only where /proc does not show the mask, as under gVisor. It sets the
// mask that it last saw, which changes nothing unless the program has changed
// it since; at first, one that gives other users nothing.
int CurrentUmask() {
  if (const auto shown = OwnStatusNumber("Umask", 8)) {
    return static_cast<int>(*shown);
  }
  static constinit mode_t last_seen = 077;
  const ForkGuard guard;
  const mode_t mask = umask(last_seen);
  if (mask != last_seen) umask(mask);
  last_seen = mask;
  return static_cast<int>(mask);
}

}  // namespace

bool NeedsOwnPipe(const Stdio& stdio) {
  using Kind = Stdio::Kind;
  return stdio.kind == Kind::kCapture || stdio.kind == Kind::kCaptureTail ||
         stdio.kind == Kind::kPrefixed || stdio.kind == Kind::kPipe;
}

absl::StatusOr<Surroundings> GatherSurroundings(const ProcessOptions& options,
                                                bool inherited,
                                                int default_threads) {
  TINE_RETURN_IF_ERROR(CheckOptions(options));
  Surroundings out;
  TINE_RETURN_IF_ERROR(AddLimits(options, inherited, out));
  TINE_RETURN_IF_ERROR(AddDescriptors(options, inherited, out));

  Changes changes = options.environment;
  for (const auto& [name, value] : changes) {
    if (IsLoaderVariable(name)) out.chosen_loader_variables.push_back(name);
  }
  AddThreadCounts(options.threads, default_threads, changes);
  if (!options.directory.empty()) {
    TINE_ASSIGN_OR_RETURN(out.directory,
                          OpenPath(options.directory, O_PATH | O_DIRECTORY));
  } else if (!inherited) {
    // A process may stand in a directory that it cannot open.
    absl::StatusOr<DescriptorPtr> here = OpenPath(".", O_PATH | O_DIRECTORY);
    if (absl::IsResourceExhausted(here.status())) return here.status();
    out.directory = here.value_or(nullptr);
  }
  if (!inherited || !changes.empty()) {
    out.environment = ChangedEnvironment(changes);
  }
  if (!inherited) {
    out.umask = CurrentUmask();
    out.identity = CurrentIdentity();
  }
  // These belong to threads, so the process's are those of its main thread.
  out.cpus_required = !options.cpus.empty();
  out.cpus = out.cpus_required ? options.cpus : AllowedCpus();
  out.priority_required = options.priority.has_value();
  out.priority = options.priority.value_or(getpriority(PRIO_PROCESS, getpid()));
  out.name =
      options.name.empty() ? program_invocation_short_name : options.name;
  out.idle_memory_limit = IdleMemoryLimit();
  out.memory_limit = options.memory_limit;
  out.stack_traces = options.stack_traces;
  return out;
}

std::vector<uint32_t> CurrentIdentity() {
  const int groups = std::max(getgroups(0, nullptr), 0);
  std::vector<uint32_t> ids(6 + groups);
  getresuid(&ids[0], &ids[1], &ids[2]);
  getresgid(&ids[3], &ids[4], &ids[5]);
  if (groups > 0) ids.resize(6 + std::max(getgroups(groups, &ids[6]), 0));
  return ids;
}

std::vector<char*> EnvironmentPointers(std::string& environment) {
  std::vector<char*> pointers;
  for (size_t at = 0; at < environment.size();
       at += std::strlen(&environment[at]) + 1) {
    pointers.push_back(&environment[at]);
  }
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace tine::internal
