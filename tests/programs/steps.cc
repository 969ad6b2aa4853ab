// A user's program that takes the steps which its arguments name, by the
// default start method, and prints what comes of each. The steps before "init"
// or "lazy_init" are taken again in every spawned child.

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/launcher/pool/pool.h"
#include "tine/launcher/process/context.h"
#include "tine/launcher/process/init.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/support/failing_allocations.h"

extern "C" int Answer();

namespace {

using Task = int (*)();

// The task is the program's own, and only calls the library.
int AskLibrary() { return Answer(); }

template <typename T>
void Show(const absl::StatusOr<T>& result) {
  if (result.ok()) {
    std::cout << *result << " ";
  } else {
    std::cout << result.status() << " ";
  }
}

absl::StatusOr<int> Call(const tine::Context& context, Task task) {
  auto child = tine::Launch(context, task);
  if (!child.ok()) return child.status();
  return child->Join();
}

void CallTwiceInAPool(const tine::Context& context, Task task) {
  auto pool = tine::LaunchPool(context, {.workers = 2});
  if (!pool.ok()) return Show<int>(pool.status());
  for (int i = 0; i < 2; ++i) Show(pool->Submit(task).Get());
}

// Closes every descriptor, and gives their numbers to new files.
std::vector<int> CloseAllAndOpen(const char* path) {
  for (int fd = 3; fd < 256; ++fd) close(fd);
  std::vector<int> files(32);
  for (int& fd : files) fd = open(path, O_RDWR | O_CREAT, 0600);
  return files;
}

bool AreOpenAndEmpty(const std::vector<int>& files) {
  for (const int fd : files) {
    struct stat info{};
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode) || info.st_size != 0) {
      return false;
    }
  }
  return true;
}

// Has each new child run out of memory one allocation later than the last.
void StarveChildren() {
  static int forks = 0;
  pthread_atfork(
      [] { ++forks; }, nullptr,
      [] { tine::test::FailAllocationsFromNowOn({.skip = forks - 1}); });
  if (const char* skip = std::getenv("STARVE_AFTER")) {
    tine::test::FailAllocationsFromNowOn({.skip = std::stoi(skip)});
  }
}

// Prints the codes that starved children give, until one has enough.
void CallUntilItWorks(tine::Context context) {
  std::set<absl::StatusCode> seen;
  for (int skip = 0; !seen.contains(absl::StatusCode::kOk); ++skip) {
    context.process.environment["STARVE_AFTER"] = std::to_string(skip);
    const absl::Status status = Call(context, &AskLibrary).status();
    if (seen.insert(status.code()).second) std::cout << status.code() << " ";
    if (!status.ok() && !absl::IsResourceExhausted(status)) {
      return Show<int>(status);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  tine::Context context;
  Task task = &AskLibrary;
  std::vector<int> files;
  absl::StatusOr<tine::Process<int>> held;
  for (char** word = argv + 1; *word != nullptr; ++word) {
    const std::string_view step = *word;
    if (step == "init" || step == "lazy_init") {
      tine::Init(argc, argv, {.start_forkserver = step == "init"});
    } else if (step == "call") {
      Show(Call(context, task));
    } else if (step == "pool") {
      CallTwiceInAPool(context, task);
    } else if (step == "command") {
      auto command = tine::LaunchCommand(context, {*++word});
      std::cout << (command.ok() ? command->Join() : command.status()) << " ";
    } else if (step == "getenv") {
      const auto get = [](const std::string& name) {
        return std::string(std::getenv(name.c_str()));
      };
      Show(tine::Launch(context, get, *++word)->Join());
    } else if (step == "read") {
      if (std::ifstream(*++word).get() < 0) {
        std::cerr << "No settings. ";
        return 2;
      }
    } else if (step == "load") {
      task = reinterpret_cast<Task>(dlsym(dlopen(*++word, RTLD_NOW), "Ask"));
    } else if (step == "rename") {
      if (std::rename(word[1], word[2]) != 0) return 1;
      word += 2;
    } else if (step == "chdir") {
      if (chdir(*++word) != 0) return 1;
    } else if (step == "setenv") {
      setenv(word[1], word[2], 1);
      word += 2;
    } else if (step == "option") {
      context.process.environment[word[1]] = word[2];
      word += 2;
    } else if (step == "hold") {
      held = tine::Launch(context, &pause);
    } else if (step == "join") {
      Show(held->Join());
    } else if (step == "close_all") {
      files = CloseAllAndOpen(*++word);
    } else if (step == "check_files") {
      std::cout << (AreOpenAndEmpty(files) ? "untouched " : "touched ");
    } else if (step == "starve") {
      StarveChildren();
    } else if (step == "call_until_it_works") {
      CallUntilItWorks(context);
    } else {
      return 1;
    }
  }
}
