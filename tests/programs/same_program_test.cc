// A child runs its parent's code, or the launch fails once and says why.

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/programs/running.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

namespace fs = std::filesystem;
using test::Built;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

size_t Count(std::string_view text, std::string_view part) {
  return std::vector<std::string>(absl::StrSplit(text, part)).size() - 1;
}

auto IsRefusalOf(const std::string& library) {
  return AllOf(StartsWith("FAILED_PRECONDITION"),
               HasSubstr(library + " is not the build that the parent loaded"));
}

// steps.cc, installed with its libraries. Its libanswer.so gives 1, and the one
// in other/ gives 2.
class SameProgramTest : public test::EveryStartMethod {
 protected:
  void SetUp() override {
    test::Install("steps", folder_);
    fs::create_directory(folder_ / "other");
    Put("answer_2.so", "other/libanswer.so");
  }

  void Put(const std::string& built, const std::string& name) const {
    fs::remove(folder_ / name);
    fs::copy_file(Built(built), folder_ / name);
  }

  // Runs a line of Bash in the folder.
  std::string Run(const std::string& line) const {
    return test::Output(
        {"bash", "-c", line},
        {.environment = {{"LD_LIBRARY_PATH", folder_},
                         {"TINE_START_METHOD", AbslUnparseFlag(GetParam())}},
         .directory = folder_});
  }

  static bool Forks() { return GetParam() == StartMethod::kFork; }

  void ExpectOldCodeOrRefusal(const std::string& line,
                              const std::string& old_output,
                              const std::string& library) const {
    if (Forks()) {
      EXPECT_EQ(Run(line), old_output) << line;
    } else {
      EXPECT_THAT(Run(line), IsRefusalOf(library)) << line;
    }
  }

  const fs::path folder_ = test::MakeFolder();
};
INSTANTIATE_TEST_SUITE_P(, SameProgramTest,
                         testing::Values(StartMethod::kFork,
                                         StartMethod::kSpawn,
                                         StartMethod::kForkServer),
                         [](const auto& each) {
                           return AbslUnparseFlag(each.param);
                         });

TEST_P(SameProgramTest, ARebuiltLibraryThatATaskOnlyCallsIsRefused) {
  for (const std::string kind : {"answer", "answer_without_id"}) {
    for (const std::string step : {"call", "pool"}) {
      Put(kind + "_1.so", "libanswer.so");
      Put(kind + "_2.so", "new.so");
      ExpectOldCodeOrRefusal(
          "./probe lazy_init rename new.so libanswer.so " + step,
          step == "call" ? "1 " : "1 1 ", "libanswer.so");
    }
  }
}

TEST_P(SameProgramTest, ALibraryThatIsInstalledAgainUnchangedStillServes) {
  Put("answer_1.so", "libanswer.so");
  Put("answer_1.so", "new.so");
  EXPECT_EQ(Run("./probe lazy_init rename new.so libanswer.so call"), "1 ");
}

TEST_P(SameProgramTest, ALaunchFailsOnlyWhileALibraryIsMissing) {
  const std::string output =
      Run("./probe lazy_init rename libanswer.so away call "
          "rename away libanswer.so call 2>/dev/null");
  EXPECT_THAT(output, StartsWith(Forks() ? "1 "
                                         : "FAILED_PRECONDITION: The program "
                                           "cannot be loaded again"));
  EXPECT_THAT(output, testing::EndsWith(" 1 "));
}

TEST_P(SameProgramTest, ARebuiltLibraryOfAPlugInIsRefusedEveryTime) {
  Put("asking.so", "asking.so");
  Put("libinner.so", "libinner.so");
  EXPECT_EQ(Run("./probe init load ./asking.so call pool"), "3 3 3 ");
  Put("inner_4.so", "new.so");
  const std::string output =
      Run("./probe init load ./asking.so rename new.so libinner.so pool");
  EXPECT_EQ(Count(output, Forks() ? "3 " : "libinner.so is not the build"), 2)
      << output;
}

TEST_P(SameProgramTest, LaterLoaderVariablesReachAChildButLoadNothing) {
  EXPECT_EQ(Run("./probe lazy_init setenv LD_LIBRARY_PATH other call pool "
                "getenv LD_LIBRARY_PATH"),
            "1 1 1 other ");
  EXPECT_EQ(Run("./probe lazy_init setenv LD_PRELOAD other/libanswer.so call"),
            "1 ");
  Put("answer_2.so", "preload.so");
  EXPECT_EQ(Run("LD_PRELOAD=./preload.so ./probe lazy_init "
                "setenv LD_PRELOAD '' call"),
            "2 ");
}

TEST_P(SameProgramTest, ARelativeLibraryPathStartsWhereTheProgramDid) {
  EXPECT_EQ(Run("LD_LIBRARY_PATH=. ./probe lazy_init chdir other call"), "1 ");
}

TEST_P(SameProgramTest, APreloadedLibraryThatIsGoneIsMissed) {
  Put("answer_2.so", "preload.so");
  ExpectOldCodeOrRefusal(
      "LD_PRELOAD=./preload.so ./probe lazy_init rename preload.so away call "
      "2>/dev/null",
      "2 ", "preload.so");
}

TEST_P(SameProgramTest, OnlyASpawnLoadsWhatItsOptionsAskForAndNoOtherBuild) {
  const bool spawns = GetParam() == StartMethod::kSpawn;
  Put("answer_2.so", "preload.so");
  EXPECT_EQ(Run("./probe init option LD_PRELOAD ./preload.so call"),
            spawns ? "2 " : "1 ");
  EXPECT_THAT(Run("./probe init option LD_LIBRARY_PATH other:. call"),
              HasSubstr(spawns ? "other/libanswer.so is not the build" : "1 "));
}

TEST_P(SameProgramTest, WorksUnderValgrind) {
  if (!LaunchCommand({}, {"valgrind", "-q", "--tool=none", "true"}).ok()) {
    GTEST_SKIP() << "valgrind is not installed";
  }
  for (const std::string follow : {"no", "yes"}) {
    EXPECT_THAT(
        Run("valgrind -q --tool=none --log-file=/dev/null --trace-children=" +
            follow + " ./probe init call pool command true command ./absent"),
        StartsWith("1 1 1 OK NOT_FOUND: Cannot execute ./absent"));
  }
}

TEST_P(SameProgramTest, AMainThatEndsBeforeInitGivesOneError) {
  const std::string output = Run("./probe read <(echo x) lazy_init pool");
  if (Forks()) {
    EXPECT_EQ(output, "1 1 ");
    return;
  }
  // One for each of the two tasks.
  EXPECT_EQ(Count(output, "main ended before tine::Init"), 2) << output;
  EXPECT_THAT(output, HasSubstr("exited with code 2"));
  // From the server, or from each of the two workers; none is tried again.
  EXPECT_LE(Count(output, "No settings"),
            GetParam() == StartMethod::kSpawn ? 2 : 1)
      << output;
}

TEST_P(SameProgramTest, AProgramMayCloseEveryDescriptorAfterInit) {
  for (const std::string before : {"init", "lazy_init", "init pool"}) {
    EXPECT_THAT(Run("./probe " + before +
                    " close_all file call pool command true check_files"),
                testing::EndsWith("1 1 1 OK untouched "));
  }
}

TEST_P(SameProgramTest, AChildWhoseDescriptorsItsParentClosedGivesAnError) {
  const std::string output =
      Run("./probe init hold close_all file join call check_files");
  EXPECT_THAT(output, AllOf(StartsWith("FAILED_PRECONDITION"),
                            HasSubstr("closed a descriptor that tine held"),
                            testing::EndsWith(" 1 untouched ")));
}

TEST_P(SameProgramTest, AChildThatRunsOutOfMemoryAtAnyPointSaysSo) {
  EXPECT_EQ(Run("./probe starve init call_until_it_works"),
            "RESOURCE_EXHAUSTED OK ");
}

}  // namespace
}  // namespace tine
