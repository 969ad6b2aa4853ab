// What tests that launch processes have in common.

#ifndef TINE_TESTS_SUPPORT_SUPPORT_H_
#define TINE_TESTS_SUPPORT_SUPPORT_H_

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/config.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tine/launcher/process/context.h"

namespace tine::test {

// How long any one wait may take before it counts as a hang: a minute, or what
// TINE_TEST_PATIENCE says, such as "15s".
absl::Duration PatienceFromEnvironment();
inline const absl::Duration kPatience = PatienceFromEnvironment();

// Whether the test was built with each sanitizer.
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
inline constexpr bool kAddressSanitizer = true;
#else
inline constexpr bool kAddressSanitizer = false;
#endif
#ifdef ABSL_HAVE_THREAD_SANITIZER
inline constexpr bool kThreadSanitizer = true;
#else
inline constexpr bool kThreadSanitizer = false;
#endif
inline constexpr bool kSanitized = kAddressSanitizer || kThreadSanitizer;

// A fixture that runs under all three start methods:
//
//   TINE_TEST_SUITE(LaunchTest);
//   TEST_P(LaunchTest, Squares) { Launch(context(), &Square, 7); }
class EveryStartMethod : public testing::TestWithParam<StartMethod> {
 protected:
  Context context(ProcessOptions options = {}) const {
    return {.start_method = GetParam(), .process = std::move(options)};
  }
};

// NOLINTBEGIN(bugprone-macro-parentheses): `Name` names a class.
#define TINE_TEST_SUITE(Name)                                                  \
  class Name : public ::tine::test::EveryStartMethod {};                       \
  INSTANTIATE_TEST_SUITE_P(                                                    \
      , Name,                                                                  \
      testing::Values(::tine::StartMethod::kFork, ::tine::StartMethod::kSpawn, \
                      ::tine::StartMethod::kForkServer),                       \
      [](const auto& each) { return AbslUnparseFlag(each.param); })
// NOLINTEND(bugprone-macro-parentheses)

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

#define EXPECT_OK(...) \
  EXPECT_EQ(::tine::test::StatusOf((__VA_ARGS__)), absl::OkStatus())
#define ASSERT_OK(...) \
  ASSERT_EQ(::tine::test::StatusOf((__VA_ARGS__)), absl::OkStatus())

// EXPECT_TRUE(Fails(result, absl::StatusCode::kAborted, "SIGKILL")).
testing::AssertionResult Fails(const absl::Status& status,
                               absl::StatusCode code,
                               std::string_view text = "");
template <typename T>
testing::AssertionResult Fails(const absl::StatusOr<T>& result,
                               absl::StatusCode code,
                               std::string_view text = "") {
  return Fails(result.status(), code, text);
}

// Asks until `condition` is true, or gives false after kPatience. For what has
// no descriptor to wait on, such as a word of shared memory.
bool Eventually(absl::FunctionRef<bool()> condition);

// Blocks until a signal ends the process.
[[noreturn]] void Hang();

// False for a zombie too.
bool IsRunning(pid_t pid);
// By a signal, or by a debugger.
bool IsStopped(pid_t pid);
// Sends SIGSTOP, and waits until the process has stopped.
void Stop(pid_t pid);
// Zombies included.
std::vector<pid_t> ChildrenOf(pid_t pid);

// Of the calling process.
int DescriptorCount();
int ThreadCount();
int MappingCount();

// A field of /proc/PID/smaps_rollup, such as "Pss", in bytes.
int64_t MemoryOf(pid_t pid, std::string_view field);

// A new, empty folder under TEST_TMPDIR.
std::filesystem::path MakeFolder();
std::string ReadFile(const std::filesystem::path& path);
void WriteFile(const std::filesystem::path& path, std::string_view contents);

}  // namespace tine::test

#endif  // TINE_TESTS_SUPPORT_SUPPORT_H_
