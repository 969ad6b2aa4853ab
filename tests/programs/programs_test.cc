// Runs probe.cc, linked and confined as real programs are.

#include <elf.h>
#include <grp.h>
#include <link.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/launcher/process/harness.h"
#include "tine/tests/programs/running.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

namespace fs = std::filesystem;
using test::Built;
using test::kPatience;
using test::Output;
using testing::HasSubstr;

constexpr const char* kEverything = "49 8 7 2 5 ";

class ProgramsTest : public test::EveryStartMethod {
 protected:
  void SetUp() override {
    setenv("TINE_START_METHOD", AbslUnparseFlag(GetParam()).c_str(), 1);
  }
  static bool Forks() { return GetParam() == StartMethod::kFork; }
};
INSTANTIATE_TEST_SUITE_P(, ProgramsTest,
                         testing::Values(StartMethod::kFork,
                                         StartMethod::kSpawn,
                                         StartMethod::kForkServer),
                         [](const auto& each) {
                           return AbslUnparseFlag(each.param);
                         });

TEST_P(ProgramsTest, FunctionsLibrariesAndNestingWorkHoweverItIsLinked) {
  for (const char* name : {"plain", "stripped", "non_pie", "lto"}) {
    EXPECT_EQ(Output({Built(name), "everything"}), kEverything) << name;
  }
}

TEST(LinkTest, TheProbesAreWhatTheyAreCalled) {
  ElfW(Ehdr) header;
  std::memcpy(&header, test::ReadFile(Built("non_pie")).data(), sizeof header);
  EXPECT_EQ(header.e_type, ET_EXEC);
  EXPECT_EQ(test::ReadFile(Built("stripped")).find(".symtab"),
            std::string::npos);
}

TEST_P(ProgramsTest, APlugInWorksLoadedBeforeOrAfterInit) {
  for (const char* job : {"early_plugin", "late_plugin"}) {
    for (const char* plugin : {"./plugin_2.so", "./anonymous_2.so"}) {
      EXPECT_EQ(Output({Built("plain"), job, plugin}, {.directory = Built("")}),
                "14 ")
          << job << " " << plugin;
    }
  }
}

TEST_P(ProgramsTest, AReplacedPlugInIsRefused) {
  for (const std::string kind : {"plugin", "anonymous"}) {
    const fs::path folder = test::MakeFolder();
    fs::copy_file(Built(kind + "_2.so"), folder / "old.so");
    fs::copy_file(Built(kind + "_3.so"), folder / "new.so");
    EXPECT_THAT(Output({Built("plain"), "replaced_plugin", folder / "old.so",
                        folder / "new.so"}),
                HasSubstr(Forks() ? "14 " : "Restart the program"))
        << kind;
  }
}

TEST_P(ProgramsTest, SpawnAndForkServerSayThatTheyNeedInit) {
  EXPECT_THAT(
      Output({Built("plain"), "no_init"}),
      HasSubstr(
          Forks()
              ? "49 "
              : "FAILED_PRECONDITION: Spawn and forkserver need tine::Init"));
}

TEST_P(ProgramsTest, AForkBeforeInitIsAnErrorAndNotAnEndlessChain) {
  EXPECT_THAT(Output({Built("plain"), "early_fork"}),
              HasSubstr(Forks() ? "49 " : "call Init first"));
}

TEST_P(ProgramsTest, AThreadBeforeInitMakesTheDefaultServerGiveWayToSpawn) {
  EXPECT_EQ(Output({Built("plain"), "early_thread", "logger"}), "1 2 49 ");
}

TEST_P(ProgramsTest, TheDefaultServerForksBesideJemallocsThread) {
  EXPECT_EQ(Output({Built("plain"), "early_thread", "jemalloc_bg_thd"}),
            GetParam() == StartMethod::kForkServer ? "0 2 49 " : "1 2 49 ");
}

TEST_P(ProgramsTest, MainFindsItsRelativePathsAfterTheParentHasMoved) {
  const fs::path folder = test::MakeFolder();
  test::WriteFile(folder / "setting", "12");
  EXPECT_EQ(Output({Built("plain"), "relative_file", "setting"},
                   {.directory = folder}),
            "12 ");
}

TEST_P(ProgramsTest, ChildrenIgnoreWhatTheProgramWasStartedIgnoring) {
  EXPECT_EQ(Output({"nohup", Built("plain"), "hangup"},
                   {.standard_input = Stdio::Null()}),
            "7 ");
  EXPECT_THAT(Output({Built("plain"), "hangup"}), HasSubstr("SIGHUP"));
}

TEST_P(ProgramsTest, AChildOfATestReadsItsRunfiles) {
  const auto read = [] {
    return std::pair(
        test::ReadFile("tests/programs/library.cc"),
        test::ReadFile(absl::StrCat(std::getenv("TEST_SRCDIR"), "/",
                                    std::getenv("TEST_WORKSPACE"),
                                    "/tests/programs/library.cc")));
  };
  const auto [relative, absolute] =
      Launch(context(), read)->Join(kPatience).value();
  EXPECT_THAT(relative, HasSubstr("int Scale"));
  EXPECT_EQ(absolute, relative);
}

TEST_P(ProgramsTest, WorksUnprivilegedAndAfterItsFileIsDeleted) {
  // Not under TEST_TMPDIR, which another user may be unable to reach.
  char folder[] = "/tmp/tine-test-XXXXXX";
  ASSERT_NE(mkdtemp(folder), nullptr);
  test::Install("plain", folder);
  fs::permissions(folder, fs::perms::all);
  test::Isolated([&] {
    constexpr int kNobody = 65534;
    if (getuid() == 0 && (setgroups(0, nullptr) != 0 || setgid(kNobody) != 0 ||
                          setuid(kNobody) != 0)) {
      GTEST_SKIP() << "There is no user but root here";
    }
    const ProcessOptions options{.environment = {{"LD_LIBRARY_PATH", folder}},
                                 .directory = folder};
    EXPECT_EQ(Output({"./probe", "everything"}, options), kEverything);
    EXPECT_EQ(Output({"./probe", "deleted"}, options), "49 ");
    EXPECT_FALSE(fs::exists(fs::path(folder) / "probe"));
  });
  fs::remove_all(folder);
}

bool EnterNamespaces() {
  const std::string user = absl::StrCat("0 ", getuid(), " 1");
  const std::string group = absl::StrCat("0 ", getgid(), " 1");
  const auto put = [](const char* path, const std::string& text) {
    return static_cast<bool>(std::ofstream(path) << text << std::flush);
  };
  return unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0 &&
         put("/proc/self/setgroups", "deny") &&
         put("/proc/self/uid_map", user) && put("/proc/self/gid_map", group);
}

TEST_P(ProgramsTest, WorksAsPid1AndReapsItsOrphans) {
  const fs::path log = test::MakeFolder() / "log";
  test::Isolated([&] {
    if (!EnterNamespaces()) {
      GTEST_SKIP() << "User and pid namespaces are not allowed here";
    }
    const pid_t pid = fork();
    if (pid == 0) {
      if (std::freopen(log.c_str(), "w", stdout) != nullptr) {
        execl(Built("plain").c_str(), "probe", "init_process", nullptr);
      }
      _exit(127);
    }
    int status = -1;
    waitpid(pid, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_EQ(test::ReadFile(log), "2 5 7 0 -1 ");
  });
}

}  // namespace
}  // namespace tine
