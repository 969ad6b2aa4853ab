#include "tine/launcher/process/internal/child/stack_report.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdint>
#include <string_view>
#include <utility>

#include "tine/core/os/internal/elf_symbols.h"
#include "tine/core/os/internal/fault_signals.h"
#include "tine/launcher/process/failure.h"

namespace tine::internal {
namespace {

constexpr int kMostFrames = 32;
// A report can block on a lock of the dynamic loader's that the crash left
// held.
constexpr unsigned kLongestReportSeconds = 10;

std::array<struct sigaction, kFaultSignals.size()> earlier_actions;
constinit std::atomic<bool> reporting{false};

// One line of the report, cut to fit. It allocates nothing.
class Line {
 public:
  Line& operator<<(std::string_view text) {
    size_ += text.copy(text_ + size_, std::min(kLongestPart, room()));
    return *this;
  }
  Line& Number(uintptr_t number, int base) {
    char digits[24];
    return *this << std::string_view(
               digits,
               std::to_chars(digits, std::end(digits), number, base).ptr);
  }
  void Send() { AddToCrashReport((*this << "\n").text_); }

 private:
  static constexpr size_t kLongestPart = 400;
  size_t room() const { return sizeof text_ - 1 - size_; }

  char text_[900] = {};
  size_t size_ = 0;
};

void AddFunctionName(const char* path, uintptr_t address, Line& line) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  const off_t size = lseek(file, 0, SEEK_END);
  void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (bytes == MAP_FAILED) return;
  const std::string_view name = FindFunctionName(
      {static_cast<const char*>(bytes), static_cast<size_t>(size)}, address);
  if (!name.empty()) line << name << " ";
  munmap(bytes, size);
}

// "#0 name (module+0x1234)". The parent demangles the name.
void ReportFrame(int index, char* address) {
  Line line;
  (line << "  #").Number(index, 10) << " ";
  Dl_info info{};
  link_map* module = nullptr;
  auto offset = reinterpret_cast<uintptr_t>(address);
  std::string_view path = "?";
  if (dladdr1(address, &info, reinterpret_cast<void**>(&module),
              RTLD_DL_LINKMAP) != 0) {
    offset -= module->l_addr;
    path = info.dli_fname != nullptr ? info.dli_fname : path;
    AddFunctionName(*module->l_name == 0 ? "/proc/self/exe" : module->l_name,
                    offset, line);
  }
  (line << "(" << path.substr(path.rfind('/') + 1) << "+0x").Number(offset, 16);
  (line << ")").Send();
}

void OnSignal(int signal, siginfo_t* info, void* /*context*/) {
  // An earlier handler may recover, so errno and the alarm are put back.
  const int saved_errno = errno;
  // A second thread that crashes lets the first finish its report.
  if (reporting.exchange(true)) {
    sleep(kLongestReportSeconds);
  } else {
    const struct sigaction by_default{};
    struct sigaction on_alarm{};
    sigaction(SIGALRM, &by_default, &on_alarm);
    const unsigned seconds_left = alarm(kLongestReportSeconds);
    // This function and the signal's return come first.
    constexpr int kOwnFrames = 2;
    void* frames[kOwnFrames + kMostFrames];
    const int count = backtrace(frames, std::size(frames));
    for (int i = 0; i < count - kOwnFrames; ++i) {
      // A return address may lie past the end of the function that called.
      ReportFrame(i, static_cast<char*>(frames[kOwnFrames + i]) - (i > 0));
    }
    alarm(seconds_left);
    sigaction(SIGALRM, &on_alarm, nullptr);
    reporting = false;
  }
  const auto* const crash = std::ranges::find(kFaultSignals, signal);
  if (crash == kFaultSignals.end()) {
    kill(getpid(), SIGKILL);
    return;
  }
  // The earlier handler may pass the signal back to this one, so it is tried
  // only once.
  const struct sigaction earlier =
      std::exchange(earlier_actions[crash - kFaultSignals.begin()], {});
  sigaction(signal, &earlier, nullptr);
  // A fault happens again on return, with its address for the next handler.
  if (info->si_code <= 0 || signal == SIGTRAP || signal == SIGSYS) {
    raise(signal);
  }
  errno = saved_errno;
}

// For a crash that has used up the main thread's stack.
void MakeSpareStack() {
  constexpr size_t kSize = 256 << 10;
  stack_t stack{};
  if (sigaltstack(nullptr, &stack) != 0 || stack.ss_flags != SS_DISABLE) return;
  void* memory = mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) return;
  stack = {.ss_sp = memory, .ss_flags = 0, .ss_size = kSize};
  sigaltstack(&stack, nullptr);
}

}  // namespace

// Valgrind keeps SIGRTMAX for itself.
int StackRequestSignal() { return SIGRTMAX - 1; }

void ReportStacksFromNowOn() {
  // The first call loads the unwinder, which a handler could not do safely.
  void* frame = nullptr;
  backtrace(&frame, 1);
  MakeSpareStack();
  struct sigaction action{};
  action.sa_sigaction = &OnSignal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaddset(&action.sa_mask, StackRequestSignal());
  // A fault in the report itself then ends the process at once.
  for (const int signal : kFaultSignals) sigaddset(&action.sa_mask, signal);
  sigaction(StackRequestSignal(), &action, nullptr);
  for (size_t i = 0; i < kFaultSignals.size(); ++i) {
    struct sigaction earlier{};
    sigaction(kFaultSignals[i], &action, &earlier);
    // A forkserver's child may have inherited the handler.
    if (earlier.sa_sigaction != &OnSignal) earlier_actions[i] = earlier;
  }
}

}  // namespace tine::internal
