// How children are started, and in what surroundings. Everything that launches
// takes a Context first; there is no global setting.
//
//   tine::Context context{.start_method = tine::StartMethod::kSpawn,
//                         .process = {.directory = "/data", .threads = 1}};

#ifndef TINE_LAUNCHER_PROCESS_CONTEXT_H_
#define TINE_LAUNCHER_PROCESS_CONTEXT_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tine {

namespace internal {
class ForkServerLease;
}  // namespace internal

enum class StartMethod : uint8_t {
  // A copy of this process. Sees its globals; cannot use CUDA once it has.
  kFork,
  // This program executed again, as far as Init.
  kSpawn,
  // A copy of a clean template process: as quick as fork, as safe as spawn.
  kForkServer,
};

// What TINE_START_METHOD names, or kForkServer. If it names no method, every
// launch with the result fails and says so.
StartMethod DefaultStartMethod();

// "fork", "spawn" and "forkserver". These make StartMethod an Abseil flag type.
bool AbslParseFlag(std::string_view text, StartMethod* method,
                   std::string* error);
std::string AbslUnparseFlag(StartMethod method);

// Where one of a child's standard streams goes. Make one with its functions.
struct Stdio {
  enum class Kind : uint8_t {
    kInherit,
    kNull,
    kFile,
    kAppend,
    kCapture,
    kSameAsOutput,
    kPipe,
    kDescriptor,
    kCaptureTail,
    kPrefixed
  };

  // The parent's stream, as it is at launch. A terminal is never inherited as
  // input, since reading it would stop the child; it gets /dev/null.
  static Stdio Inherit() { return {}; }
  static Stdio Null() { return {.kind = Kind::kNull}; }
  // Read for input; created or emptied for output. A relative path starts at
  // the parent's directory.
  static Stdio File(std::string path) { return {Kind::kFile, std::move(path)}; }
  static Stdio Append(std::string path) {
    return {Kind::kAppend, std::move(path)};
  }
  // Keeps the first `limit` bytes for the handle, and drops the rest.
  static Stdio Capture(size_t limit = size_t{1} << 20) {
    return {.kind = Kind::kCapture, .limit = limit};
  }
  // Keeps the last `limit` bytes for the handle.
  static Stdio CaptureTail(size_t limit = size_t{64} << 10) {
    return {.kind = Kind::kCaptureTail, .limit = limit};
  }
  // A pipe to the handle; see ProcessHandle::Communicate. A child whose output
  // nobody reads blocks once the pipe is full.
  static Stdio Pipe() { return {.kind = Kind::kPipe}; }
  // A copy of the parent's descriptor `fd`, made at launch.
  static Stdio Descriptor(int fd) {
    return {.kind = Kind::kDescriptor, .descriptor = fd};
  }
  // For output: each whole line goes to the parent's stream of the same kind,
  // after "[text] "; or after "[text 3] " for worker or rank 3.
  static Stdio Prefixed(std::string text = "") {
    return {.kind = Kind::kPrefixed, .prefix = std::move(text)};
  }
  // For standard error only, like the shell's 2>&1.
  static Stdio SameAsOutput() { return {.kind = Kind::kSameAsOutput}; }

  Kind kind = Kind::kInherit;
  std::string path = {};
  size_t limit = 0;
  int descriptor = -1;
  std::string prefix = {};
};

struct ResourceLimit {
  int resource = 0;  // RLIMIT_AS, RLIMIT_CPU and so on.
  uint64_t soft = 0;
  std::optional<uint64_t> hard = std::nullopt;  // The parent's, if absent.
};

// What is not set here is as in the parent at the moment of launch.
struct ProcessOptions {
  // Variables to set, or with nullopt to remove.
  std::map<std::string, std::optional<std::string>> environment = {};
  std::string directory = {};
  std::vector<ResourceLimit> limits = {};
  // The CPUs that the child may run on.
  std::vector<int> cpus = {};
  Stdio standard_input = {};
  Stdio standard_output = {};
  Stdio standard_error = {};
  // Says that the child needs CUDA, so that a fork which would spoil it is
  // refused in the parent.
  bool uses_cuda = false;
  // The number of threads for OpenMP, BLAS and tine's kernels. With 0 a pool
  // divides the CPUs among its workers, unless the environment gives a count.
  int threads = 0;
  // What ps and top show: at most 15 bytes are kept. Not for commands.
  std::string name = {};
  // The nice value, from -20 to 19.
  std::optional<int> priority = std::nullopt;
  // The child's number, 3 or more, for each of the parent's descriptors to
  // pass.
  std::map<int, int> descriptors = {};
  // For LaunchForkServer: the names of threads that may go on running in the
  // server. Its children lack them, so their library must be safe across fork.
  // jemalloc's thread needs no mention.
  std::vector<std::string> fork_safe_threads = {};
  // The most bytes of private memory that the child may allocate, from 1 MiB
  // up; 0 for no limit. Shared and frozen tensors do not count.
  uint64_t memory_limit = 0;
  // Has the status of a crash, or of a pool's timeout, carry the child's stack.
  // The child then has handlers for the signals of crashes. Not for commands.
  bool stack_traces = false;
};

struct Context {
  StartMethod start_method = DefaultStartMethod();
  ProcessOptions process = {};
  // Opaque: set by ForkServer::context(), and used under kForkServer. Null
  // means the default forkserver.
  std::shared_ptr<internal::ForkServerLease> fork_server = nullptr;
};

}  // namespace tine

#endif  // TINE_LAUNCHER_PROCESS_CONTEXT_H_
