// The least that Linux charges for each job: bare system calls, in the binary
// that also times tine, so that both load the same libraries.

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "tine/tests/bench/job.h"

namespace tine::bench {
namespace {

void Reap(pid_t pid) {
  int status = -1;
  Check(pid > 0 && waitpid(pid, &status, 0) == pid && status == 0, "waitpid");
}

void ForkAndReap() {
  const pid_t pid = fork();
  if (pid == 0) _exit(0);
  Reap(pid);
}

// A forked child that runs `serve` on its end of a socket.
class Peer {
 public:
  template <typename Serve>
  explicit Peer(Serve serve) {
    int ends[2];
    Check(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0, "socketpair");
    pid_ = fork();
    close(ends[pid_ == 0 ? 0 : 1]);
    socket_ = ends[0];
    if (pid_ != 0) return;
    serve(ends[1]);
    _exit(0);
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() {
    close(socket_);
    Reap(pid_);
  }

  int socket() const { return socket_; }

 private:
  pid_t pid_;
  int socket_;
};

void Fork(benchmark::State& state) {
  for (auto _ : state) ForkAndReap();
}
TINE_JOB("floor/launch_fork", Fork);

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

// One word there and back, with `work` done by the peer in between.
void RoundTrip(benchmark::State& state, void (*work)()) {
  const Peer peer([&](int socket) {
    for (int64_t word = 0; read(socket, &word, sizeof word) > 0;) {
      work();
      Check(write(socket, &word, sizeof word) > 0, "write");
    }
  });
  int64_t sent = 0;
  for (auto _ : state) {
    int64_t word = 0;
    ++sent;
    Check(write(peer.socket(), &sent, sizeof sent) > 0 &&
              read(peer.socket(), &word, sizeof word) > 0 && word == sent,
          "echo");
  }
}
TINE_JOB("floor/launch_forkserver", RoundTrip, &ForkAndReap);
TINE_JOB("floor/round_trip", RoundTrip, +[] {});

int MakeMemoryFile(size_t bytes) {
  const int file = memfd_create("floor", MFD_CLOEXEC);
  Check(fallocate(file, 0, 0, static_cast<off_t>(bytes)) == 0, "fallocate");
  return file;
}

// The peer maps the file, replies with its first byte, and unmaps it.
void PassDescriptor(benchmark::State& state) {
  constexpr size_t kBytes = 64 * kMiB;
  const int file = MakeMemoryFile(kBytes);
  Check(write(file, "x", 1) == 1, "write");
  char byte = 0;
  iovec payload{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof file)] = {};
  msghdr message{};
  message.msg_iov = &payload;
  message.msg_iovlen = 1;
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  auto* rights = reinterpret_cast<cmsghdr*>(control);
  rights->cmsg_len = CMSG_LEN(sizeof file);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &file, sizeof file);
  const Peer peer([&](int socket) {
    while (recvmsg(socket, &message, 0) == 1) {
      int copy = -1;
      std::memcpy(&copy, CMSG_DATA(rights), sizeof copy);
      void* data = mmap(nullptr, kBytes, PROT_READ, MAP_SHARED, copy, 0);
      Check(write(socket, data, 1) == 1, "write");
      munmap(data, kBytes);
      close(copy);
    }
  });
  for (auto _ : state) {
    char first = 0;
    Check(sendmsg(peer.socket(), &message, 0) == 1 &&
              read(peer.socket(), &first, 1) == 1 && first == 'x',
          "pass a descriptor");
  }
  close(file);
}
TINE_JOB("floor/shared_tensor", PassDescriptor);

// Copies newly written memory into shared pages that are already mapped.
void Copy(benchmark::State& state) {
  constexpr size_t kBytes = 16 * kMiB;
  std::vector<char> source;
  const int file = MakeMemoryFile(kBytes);
  void* target = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_POPULATE, file, 0);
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
