// The least that Linux charges for each job: bare system calls, in the binary
// that also times tine, so that both load the same libraries.

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <vector>

#include "tine/tests/bench/exchange.h"
#include "tine/tests/bench/forked_peer.h"
#include "tine/tests/bench/job.h"

namespace tine::bench {
namespace {

void Fork(benchmark::State& state) {
  for (auto _ : state) {
    const pid_t pid = fork();
    if (pid == 0) _exit(0);
    Reap(pid);
  }
}
TINE_JOB("floor/launch_fork", Fork);
TINE_JOB("floor/launch_forkserver", Fork);

void Spawn(benchmark::State& state) {
  char self[] = "/proc/self/exe";
  char flag[] = "--exit";
  char* const arguments[] = {self, flag, nullptr};
  for (auto _ : state) {
    pid_t pid = 0;
    Check(posix_spawn(&pid, self, nullptr, nullptr, arguments, environ) == 0,
          "posix_spawn");
    Reap(pid);
  }
}
TINE_JOB("floor/launch_spawn", Spawn);

struct SocketLink {
  void Send(int64_t word) const {
    Check(write(socket, &word, sizeof word) == sizeof word, "write");
  }
  int64_t Receive() const {
    int64_t word = 0;
    Check(read(socket, &word, sizeof word) == sizeof word, "read");
    return word;
  }

  int socket;
};

void Socket(benchmark::State& state, int64_t words_per_reply) {
  int ends[2];
  Check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "socketpair");
  const ForkedPeer peer([&] { Serve(SocketLink{ends[1]}, words_per_reply); });
  close(ends[1]);
  Exchange(state, SocketLink{ends[0]}, words_per_reply);
  close(ends[0]);
}
TINE_JOB("floor/round_trip", Socket, kRoundTrip);
TINE_JOB("floor/shared_tensor", Socket, kRoundTrip);
TINE_JOB("floor/word_round_trip", Socket, kRoundTrip);
TINE_JOB("floor/word_stream", Socket, kStream);

// Copies newly written memory into shared pages that are already mapped.
void Copy(benchmark::State& state) {
  constexpr size_t kBytes = 16 * kMiB;
  std::vector<char> source;
  const int file = memfd_create("floor", MFD_CLOEXEC);
  Check(fallocate(file, 0, 0, kBytes) == 0, "fallocate");
  void* target = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_POPULATE, file, 0);
  Check(target != MAP_FAILED, "mmap");
  std::memset(target, 0, kBytes);
  for (auto _ : state) {
    state.PauseTiming();
    source = std::vector<char>();
    source.resize(kBytes, 1);
    state.ResumeTiming();
    std::memcpy(target, source.data(), kBytes);
    benchmark::ClobberMemory();
  }
  Check(std::memcmp(target, source.data(), kBytes) == 0, "memcpy");
  munmap(target, kBytes);
  close(file);
}
TINE_JOB("floor/private_tensor", Copy)->Iterations(10);

}  // namespace
}  // namespace tine::bench
