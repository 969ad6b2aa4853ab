#include "assumptions_harness.h"

#include <dlfcn.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <exception>
#include <iostream>
#include <set>
#include <stdexcept>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tine/tests/core/cuda/test_kernels.h"

namespace tine::assumptions {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kProbeLimit = std::chrono::seconds(10);

CUfunction fill_kernel = nullptr;
CUfunction trap_kernel = nullptr;

// Forks. The child dies with this process.
pid_t ForkWithSocket(int& socket) {
  int ends[2];
  std::cout.flush();
  if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) {
    throw std::runtime_error("socketpair failed");
  }
  const pid_t pid = fork();
  if (pid < 0) throw std::runtime_error("fork failed");
  if (pid == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  socket = ends[pid == 0 ? 0 : 1];
  close(ends[pid == 0 ? 1 : 0]);
  return pid;
}

[[noreturn]] void ProbeAndExit(Finding (*probe)(), int socket) {
  Finding finding{false, ""};
  try {
    finding = probe();
  } catch (const std::exception& error) {
    finding.seen = absl::StrCat("could not be tried: ", error.what());
  }
  const std::string report = (finding.holds ? "+" : "-") + finding.seen;
  _exit(write(socket, report.data(), report.size()) < 0 ? 1 : 0);
}

Finding TryAlone(Finding (*probe)()) {
  int socket = -1;
  const pid_t pid = ForkWithSocket(socket);
  if (pid == 0) ProbeAndExit(probe, socket);
  pollfd answer{.fd = socket, .events = POLLIN, .revents = 0};
  const bool in_time =
      poll(&answer, 1, kProbeLimit / std::chrono::milliseconds(1)) > 0;
  char report[1024];
  const ssize_t size = in_time ? read(socket, report, sizeof report) : 0;
  close(socket);
  kill(pid, SIGKILL);
  int status = 0;
  waitpid(pid, &status, 0);
  if (size > 0) return {report[0] == '+', std::string(report + 1, size - 1)};
  if (!in_time) {
    return {false, absl::StrCat("no answer in ", kProbeLimit.count(), " s")};
  }
  return {false, WIFSIGNALED(status)
                     ? absl::StrCat("died of signal ", WTERMSIG(status))
                     : absl::StrCat("exited with ", WEXITSTATUS(status))};
}

Finding DescribeDriver() {
  StartGpu();
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  MUST(cuMemGetInfo, &free_bytes, &total_bytes);
  const bool fake =
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "TineFakeCudaCalls");
  return {true,
          absl::StrCat(
              fake ? "The fake driver, which settles nothing" : "A real driver",
              ": ", free_bytes >> 20, " of ", total_bytes >> 20, " MiB free")};
}

}  // namespace

void* Symbol(const char* name) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) throw std::runtime_error(dlerror());
  return function;
}

std::string NameOf(CUresult result) {
  if (result == CUDA_SUCCESS) return "CUDA_SUCCESS";
  const char* name = nullptr;
  if (CU(cuGetErrorName)(result, &name) == CUDA_SUCCESS) return name;
  return absl::StrCat("error ", static_cast<int>(result));
}

void Must(CUresult result, const char* step) {
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error(absl::StrCat(step, " gave ", NameOf(result)));
  }
}

void StartGpu() {
  CUdevice device = 0;
  CUcontext context = nullptr;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  MUST(cuInit, 0);
  MUST(cuDeviceGet, &device, 0);
  MUST(cuDevicePrimaryCtxRetain, &context, device);
  MUST(cuCtxSetCurrent, context);
  MUST(cuLibraryLoadData, &library, test::kTestKernels, nullptr, nullptr, 0,
       nullptr, nullptr, 0);
  MUST(cuLibraryGetKernel, &kernel, library, "test_slow_fill");
  MUST(cuKernelGetFunction, &fill_kernel, kernel);
  MUST(cuLibraryGetKernel, &kernel, library, "test_trap");
  MUST(cuKernelGetFunction, &trap_kernel, kernel);
}

void QueueFill(CUstream stream, CUdeviceptr to, uint64_t count, int32_t value,
               std::chrono::milliseconds delay) {
  uint64_t nanoseconds = std::chrono::nanoseconds(delay).count();
  void* parameters[] = {&to, &count, &value, &nanoseconds};
  MUST(cuLaunchKernel, fill_kernel, 1, 1, 1, 256, 1, 1, 0, stream, parameters,
       nullptr);
}

void QueueTrap() {
  MUST(cuLaunchKernel, trap_kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr,
       nullptr);
}

int32_t Read(CUdeviceptr from) {
  int32_t value = 0;
  MUST(cuMemcpyDtoHAsync, &value, from, sizeof value, nullptr);
  MUST(cuStreamSynchronize, nullptr);
  return value;
}

Partner::Partner(const std::function<void(Partner&)>& body) {
  pid_ = ForkWithSocket(socket_);
  if (pid_ != 0) return;
  try {
    body(*this);
    while (true) pause();
  } catch (const std::exception& error) {
    std::cout << "        In the second process, " << error.what() << "\n";
    std::cout.flush();
  }
  _exit(1);
}

Partner::~Partner() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(socket_);
}

// NOLINTNEXTLINE(readability-make-member-function-const)
void Partner::Kill() {
  kill(pid_, SIGKILL);
  char ignored = 0;
  while (read(socket_, &ignored, 1) > 0) {
  }
}

void Partner::SendBytes(const void* data, size_t size, int fd) const {
  iovec payload{const_cast<void*>(data), size};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {};
  msghdr header{};
  header.msg_iov = &payload;
  header.msg_iovlen = 1;
  if (fd >= 0) {
    header.msg_control = control;
    header.msg_controllen = sizeof control;
    auto* rights = reinterpret_cast<cmsghdr*>(control);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  }
  if (sendmsg(socket_, &header, MSG_NOSIGNAL) < 0) {
    throw std::runtime_error("the other process ended");
  }
}

void Partner::ReceiveBytes(void* data, size_t size, int* fd) const {
  iovec payload{data, size};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof *fd)] = {};
  msghdr header{};
  header.msg_iov = &payload;
  header.msg_iovlen = 1;
  header.msg_control = control;
  header.msg_controllen = sizeof control;
  if (recvmsg(socket_, &header, 0) <= 0) {
    throw std::runtime_error("the other process ended");
  }
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (fd != nullptr && rights != nullptr) {
    std::memcpy(fd, CMSG_DATA(rights), sizeof *fd);
  }
}

int TryAll(std::span<const Assumption> assumptions,
           std::span<char* const> arguments) {
  std::set<size_t> chosen;
  for (const char* argument : arguments) {
    size_t number = 0;
    if (!absl::SimpleAtoi(argument, &number) || number < 1 ||
        number > assumptions.size()) {
      std::cerr << "usage: assumptions [NUMBER...], each from 1 to "
                << assumptions.size() << "\n";
      return 2;
    }
    chosen.insert(number);
  }
  const Finding driver = TryAlone(&DescribeDriver);
  if (!driver.holds) {
    std::cerr << "This needs a GPU, which " << driver.seen << "\n";
    return 1;
  }
  std::cout << driver.seen << "\n";
  int failures = 0;
  for (size_t number = 1; number <= assumptions.size(); ++number) {
    if (!chosen.empty() && !chosen.contains(number)) continue;
    const Clock::time_point start = Clock::now();
    const Finding finding = TryAlone(assumptions[number - 1].probe);
    failures += finding.holds ? 0 : 1;
    std::cout << (finding.holds ? "holds   " : "FAILS   ") << number << ". "
              << assumptions[number - 1].text << "\n        " << finding.seen
              << " (" << (Clock::now() - start) / std::chrono::milliseconds(1)
              << " ms)\n";
  }
  std::cout << failures << " of "
            << (chosen.empty() ? assumptions.size() : chosen.size())
            << " assumptions fail\n";
  return failures == 0 ? 0 : 1;
}

}  // namespace tine::assumptions
