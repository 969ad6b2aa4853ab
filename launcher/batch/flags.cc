#include "tine/launcher/batch/flags.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "absl/flags/commandlineflag.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/reflection.h"
#include "absl/flags/usage.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"
#include "tine/launcher/process/byte_size.h"
#include "tine/launcher/process/internal/child/child_main.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"

ABSL_FLAG(std::string, inputs, "", "The folder or file that holds the inputs.");
ABSL_FLAG(std::string, output, "",
          "Where the results go. The same command resumes there.");
ABSL_FLAG(int, workers, 0, "Worker processes; 0 is one for each CPU or GPU.");
ABSL_FLAG(std::optional<tine::StartMethod>, start_method, std::nullopt,
          "fork, spawn or forkserver. By default TINE_START_METHOD, or "
          "forkserver.");
ABSL_FLAG(int, batch_size, tine::BatchOptions().batch_size,
          "The most inputs that a worker takes at once.");
ABSL_FLAG(absl::Duration, timeout, absl::InfiniteDuration(),
          "How long a batch may take: seconds, or a time such as 500ms or 5m.");
ABSL_FLAG(std::optional<tine::Shard>, shard, std::nullopt,
          "I/N does part I of N, counting from 0. By default the rank and size "
          "from mpirun or srun, if any.");
ABSL_FLAG(int64_t, max_failures, 0,
          "Stops the job once this many inputs have failed; 0 is never.");
ABSL_FLAG(std::optional<int64_t>, max_initial_failures, std::nullopt,
          "Stops the job if its first inputs, this many, all fail; 0 is never. "
          "By default 100 for the rows of a table, and never for files.");
ABSL_FLAG(
    tine::ByteSize, worker_memory_limit, {},
    "The most private memory that each worker may allocate, such as 2G; 0 "
    "is no limit. Shared weights do not count.");
ABSL_FLAG(bool, prefix_worker_output, false,
          "Marks each line that a worker prints with the worker's index.");

namespace tine {
namespace {

void PrintIndented(std::string_view text) {
  constexpr size_t kWidth = 80;
  const std::string indent(5, ' ');
  std::string line = indent;
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    if (line.size() + word.size() >= kWidth) {
      std::cout << line << "\n";
      line = indent;
    }
    absl::StrAppend(&line, " ", word);
  }
  std::cout << line << "\n";
}

// Abseil's own --help leaves out this file's flags, and exits with 1.
void PrintHelp(std::string_view usage) {
  std::map<std::string_view, const absl::CommandLineFlag*> flags;
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (!absl::StrContains(flag->Filename(), "absl/")) flags[name] = flag;
  }
  std::cout << usage << "\n\nFlags:\n";
  for (const auto& [name, flag] : flags) {
    const std::string value = flag->DefaultValue();
    std::cout << "  --" << name
              << (value.empty() ? "" : " (default " + value + ")") << "\n";
    PrintIndented(flag->Help());
  }
}

// The home folder of `user`, or of the current user if that is empty.
std::optional<std::string> HomeOf(const std::string& user) {
  const char* home = std::getenv("HOME");
  if (user.empty() && home != nullptr && *home != '\0') return home;
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> text(16 << 10);
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, text.data(), text.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, text.data(), text.size(), &found);
  }
  if (found == nullptr) return std::nullopt;
  return found->pw_dir;
}

// Lets --timeout be a bare number of seconds, as for timeout(1), by adding the
// unit. The flag stays an absl::Duration, since programs declare it as one.
void AddTimeoutUnit(std::vector<std::string>& arguments) {
  for (size_t i = 1; i < arguments.size() && arguments[i] != "--"; ++i) {
    std::string_view text = arguments[i];
    if (!absl::ConsumePrefix(&text, "--timeout") &&
        !absl::ConsumePrefix(&text, "-timeout")) {
      continue;
    }
    if (text.empty() && i + 1 < arguments.size()) {
      text = arguments[++i];
    } else if (!absl::ConsumePrefix(&text, "=")) {
      continue;
    }
    absl::Duration ignored;
    if (absl::ParseDuration(text, &ignored)) continue;
    if (!absl::ParseDuration(absl::StrCat(text, "s"), &ignored)) {
      std::cerr << "Error: --timeout is \"" << internal::Printable(text)
                << "\". Give a number of seconds, or a time such as 500ms, 5m "
                   "or 1h30m\n";
      std::exit(EXIT_FAILURE);
    }
    arguments[i] += 's';
  }
}

// A spawned child runs main again, but cannot read a flagfile again: that may
// be a pipe, or have changed. So it gets the values of the parent's flags in
// this variable, one escaped "--name=value" a line. A command line would show
// them to other users.
constexpr const char* kFlagsVariable = "TINE_CHILD_FLAGS";

// Linux executes no program with a variable of 128 KiB.
constexpr size_t kLongestVariable = 120 << 10;

using FlagValues = std::map<std::string_view, std::string>;

// Leaves out Abseil's own flags that say where to find others.
FlagValues CurrentValues() {
  FlagValues values;
  for (const auto& [name, flag] : absl::GetAllFlags()) {
    if (name != "flagfile" && name != "fromenv" && name != "tryfromenv") {
      values[name] = flag->CurrentValue();
    }
  }
  return values;
}

bool NamesAFlagfile(std::string_view argument) {
  return absl::StrContains(argument, "flagfile") ||
         absl::StrContains(argument, "fromenv");
}

void PassToChildren(std::string_view lines) {
  if (lines.size() > kLongestVariable) return;
  internal::AddSpawnVariable(absl::StrCat(kFlagsVariable, "=", lines));
}

// In a spawned child, replaces the arguments with the parent's values.
bool TakeParentsValues(std::vector<std::string>& arguments) {
  const char* lines = std::getenv(kFlagsVariable);
  if (lines == nullptr || !internal::IsSpawnedBeforeInit()) return false;
  arguments.resize(1);
  for (const std::string_view line :
       absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    absl::CUnescape(line, &arguments.emplace_back());
  }
  PassToChildren(lines);
  return true;
}

void PassChangedValues(const FlagValues& before) {
  std::string lines;
  for (const auto& [name, value] : CurrentValues()) {
    if (before.at(name) == value) continue;
    absl::StrAppend(&lines, "--", name, "=", absl::CEscape(value), "\n");
  }
  PassToChildren(lines);
}

}  // namespace

void ParseBatchFlags(int argc, char** argv, std::string_view usage) {
  for (int i = 1; i < argc; ++i) {
    const std::string_view argument = argv[i];
    if (argument == "--help" || argument == "-help" || argument == "-h") {
      PrintHelp(usage);
      std::exit(EXIT_SUCCESS);
    }
  }
  absl::SetProgramUsageMessage(usage);
  std::vector<std::string> arguments(argv, argv + argc);
  std::optional<FlagValues> before;
  if (!TakeParentsValues(arguments) &&
      std::ranges::any_of(arguments, NamesAFlagfile)) {
    before = CurrentValues();
  }
  AddTimeoutUnit(arguments);
  std::vector<char*> pointers(arguments.size() + 1);
  std::ranges::transform(arguments, pointers.begin(),
                         [](std::string& each) { return each.data(); });
  const std::vector<char*> rest = absl::ParseCommandLine(
      static_cast<int>(arguments.size()), pointers.data());
  if (before) PassChangedValues(*before);
  if (rest.size() > 1) {
    std::cerr << "Error: \"" << internal::Printable(rest[1])
              << "\" is not a flag. Write --name=value; --help lists them";
    std::error_code ignored;
    if (std::filesystem::exists(UserPath(rest[1]), ignored)) {
      std::cerr << ". If the shell expanded a pattern such as *.npy, name the "
                   "folder instead";
    }
    std::cerr << "\n";
    std::exit(EXIT_FAILURE);
  }
  internal::batch::HandleStopSignals();
}

Context ContextFromFlags() {
  const Stdio output = absl::GetFlag(FLAGS_prefix_worker_output)
                           ? Stdio::Prefixed("worker")
                           : Stdio::Inherit();
  return {.start_method =
              absl::GetFlag(FLAGS_start_method).value_or(DefaultStartMethod()),
          .process = {
              .standard_output = output,
              .standard_error = output,
              .memory_limit = absl::GetFlag(FLAGS_worker_memory_limit).bytes,
              .stack_traces = true}};
}

BatchOptions BatchOptionsFromFlags() {
  return {.inputs = UserPath(absl::GetFlag(FLAGS_inputs)),
          .output = UserPath(absl::GetFlag(FLAGS_output)),
          .batch_size = absl::GetFlag(FLAGS_batch_size),
          .pool = {.workers = absl::GetFlag(FLAGS_workers),
                   .task_timeout = absl::GetFlag(FLAGS_timeout)},
          .shard = absl::GetFlag(FLAGS_shard),
          .print_log = true,
          .max_failures = absl::GetFlag(FLAGS_max_failures),
          .max_initial_failures = absl::GetFlag(FLAGS_max_initial_failures)};
}

std::filesystem::path UserPath(std::string_view path) {
  if (path.empty()) return {};
  if (path.starts_with('~')) {
    const size_t end = std::min(path.find('/'), path.size());
    if (const auto home = HomeOf(std::string(path.substr(1, end - 1)))) {
      return absl::StrCat(*home, path.substr(end));
    }
  }
  const char* origin = std::getenv("BUILD_WORKING_DIRECTORY");
  std::error_code ignored;
  return (origin ? origin : std::filesystem::current_path(ignored)) / path;
}

}  // namespace tine
