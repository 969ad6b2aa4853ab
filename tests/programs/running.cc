#include "tine/tests/programs/running.h"

#include <utility>

#include "tine/launcher/process/process.h"
#include "tine/tests/support/support.h"

namespace tine::test {

namespace fs = std::filesystem;

fs::path Built(const std::string& name) {
  return fs::current_path() / "tests/programs" / name;
}

std::string Output(std::vector<std::string> command, ProcessOptions options) {
  options.standard_output = Stdio::Capture();
  options.standard_error = Stdio::SameAsOutput();
  Process<void> probe =
      LaunchCommand({.process = options}, std::move(command)).value();
  EXPECT_OK(probe.Join(kPatience));
  return probe.captured_output().text;
}

void Install(const std::string& name, const fs::path& folder) {
  fs::copy_file(Built(name), folder / "probe");
  const std::string list = Output(
      {Built(name)}, {.environment = {{"LD_TRACE_LOADED_OBJECTS", "1"}}});
  for (size_t at = 0; (at = list.find("=> ", at)) != std::string::npos;) {
    at += 3;
    const fs::path library = list.substr(at, list.find(" (0x", at) - at);
    fs::copy_file(library, folder / library.filename());
  }
}

}  // namespace tine::test
