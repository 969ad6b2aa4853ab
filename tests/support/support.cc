#include "tine/tests/support/support.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <sstream>
#include <stdexcept>

#include "absl/time/clock.h"

namespace tine::test {
namespace {

std::filesystem::path ProcFolder(pid_t pid) {
  return "/proc/" + std::to_string(pid);
}

int EntryCount(const std::filesystem::path& folder) {
  return static_cast<int>(
      std::distance(std::filesystem::directory_iterator(folder), {}));
}

// The fields of `stat` after the name: the state, the parent and so on.
std::istringstream StatFields(const std::filesystem::path& process) {
  const std::string stat = ReadFile(process / "stat");
  const size_t name_end = stat.rfind(')');
  return std::istringstream(
      name_end == std::string::npos ? "" : stat.substr(name_end + 1));
}

}  // namespace

absl::Duration PatienceFromEnvironment() {
  const char* text = std::getenv("TINE_TEST_PATIENCE");
  absl::Duration patience = absl::Seconds(60);
  if (text != nullptr && !absl::ParseDuration(text, &patience)) {
    std::fputs("TINE_TEST_PATIENCE must be a duration, such as 15s\n", stderr);
    std::_Exit(2);
  }
  return patience;
}

testing::AssertionResult Fails(const absl::Status& status,
                               absl::StatusCode code, std::string_view text) {
  if (status.code() == code &&
      status.message().find(text) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "wanted " << code << " with \"" << text << "\", got " << status;
}

bool Eventually(absl::FunctionRef<bool()> condition) {
  const absl::Time give_up = absl::Now() + kPatience;
  absl::Duration pause = absl::Microseconds(50);
  while (!condition()) {
    if (absl::Now() > give_up) return false;
    absl::SleepFor(pause);
    pause = std::min(2 * pause, absl::Milliseconds(10));
  }
  return true;
}

void Hang() {
  while (true) pause();
}

bool IsRunning(pid_t pid) {
  char state = 'X';
  StatFields(ProcFolder(pid)) >> state;
  return state != 'X' && state != 'Z';
}

bool IsStopped(pid_t pid) {
  char state = 'X';
  StatFields(ProcFolder(pid)) >> state;
  return state == 'T' || state == 't';
}

void Stop(pid_t pid) {
  ASSERT_GT(pid, 0);
  // Again and again, since tine continues a process that it waits for.
  ASSERT_TRUE(
      Eventually([&] { return kill(pid, SIGSTOP) == 0 && IsStopped(pid); }));
}

std::vector<pid_t> ChildrenOf(pid_t pid) {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto candidate = static_cast<pid_t>(
        std::strtol(entry.path().filename().c_str(), nullptr, 10));
    char state = 0;
    pid_t parent = 0;
    if (candidate > 0 && StatFields(entry.path()) >> state >> parent &&
        parent == pid) {
      children.push_back(candidate);
    }
  }
  return children;
}

int DescriptorCount() { return EntryCount("/proc/self/fd") - 1; }

int ThreadCount() { return EntryCount("/proc/self/task"); }

int MappingCount() {
  return static_cast<int>(
      std::ranges::count(ReadFile("/proc/self/maps"), '\n'));
}

int64_t MemoryOf(pid_t pid, std::string_view field) {
  const std::string text = ReadFile(ProcFolder(pid) / "smaps_rollup");
  const std::string label = "\n" + std::string(field) + ":";
  const size_t at = text.find(label);
  if (at == std::string::npos) throw std::runtime_error("No field" + label);
  return std::stoll(text.substr(at + label.size())) * 1024;
}

std::filesystem::path MakeFolder() {
  std::string path = testing::TempDir() + "XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw std::runtime_error(path);
  return path;
}

std::string ReadFile(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

void WriteFile(const std::filesystem::path& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  EXPECT_TRUE(file << contents << std::flush) << path;
}

}  // namespace tine::test

#ifdef ABSL_HAVE_THREAD_SANITIZER
// A Status gives up its reference inside the prebuilt Abseil, where TSan cannot
// see that this orders it before the last owner's delete.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() {
  return "race:absl::*::Status::Unref\nrace:status_internal::StatusRep::"
         "Unref\n";
}
#endif
