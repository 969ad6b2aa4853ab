// A process can parse its flags only once, so each case has its own.

#include "tine/launcher/batch/flags.h"

#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/declare.h"
#include "absl/flags/flag.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"

ABSL_DECLARE_FLAG(absl::Duration, timeout);

// A program may have had flags of these names before the library's came.
ABSL_FLAG(int, memory_limit, 0, "");
ABSL_FLAG(std::string, prefix_output, "", "");

namespace tine {
namespace {

using testing::ExitedWithCode;

void PrintTimeout(std::string first, std::string second = "--workers=1") {
  std::string program = "job";
  std::vector<char*> argv = {program.data(), first.data(), second.data()};
  ParseBatchFlags(static_cast<int>(argv.size()), argv.data(), "A job.");
  std::cerr << absl::GetFlag(FLAGS_timeout) << " and "
            << BatchOptionsFromFlags().pool.task_timeout;
  std::_Exit(0);
}

void CheckContext() {
  std::string arguments[] = {"job", "--worker_memory_limit=2G",
                             "--prefix_worker_output"};
  char* argv[] = {arguments[0].data(), arguments[1].data(),
                  arguments[2].data()};
  ParseBatchFlags(3, argv, "");
  const ProcessOptions options = ContextFromFlags().process;
  const bool right = options.memory_limit == uint64_t{2} << 30 &&
                     options.standard_output.kind == Stdio::Kind::kPrefixed &&
                     options.standard_error.kind == Stdio::Kind::kPrefixed &&
                     options.stack_traces;
  std::_Exit(right ? 0 : 1);
}

TEST(FlagsTest, TheContextHasTheLimitThePrefixAndStackTraces) {
  EXPECT_EXIT(CheckContext(), ExitedWithCode(0), "");
}

TEST(FlagsTest, TheTimeoutIsADurationThatNeedsNoUnit) {
  EXPECT_EXIT(PrintTimeout("--timeout=30"), ExitedWithCode(0), "30s and 30s");
  EXPECT_EXIT(PrintTimeout("-timeout", "1.5"), ExitedWithCode(0), "1.5s and");
  EXPECT_EXIT(PrintTimeout("--timeout=5m"), ExitedWithCode(0), "5m and 5m");
  EXPECT_EXIT(PrintTimeout("--timeout=1:30"), ExitedWithCode(1),
              "number of seconds");
}

}  // namespace
}  // namespace tine
