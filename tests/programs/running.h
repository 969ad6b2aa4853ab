// Runs the programs of this folder.

#ifndef TINE_TESTS_PROGRAMS_RUNNING_H_
#define TINE_TESTS_PROGRAMS_RUNNING_H_

#include <filesystem>
#include <string>
#include <vector>

#include "tine/launcher/process/context.h"

namespace tine::test {

// The path of one of this folder's programs or libraries.
std::filesystem::path Built(const std::string& name);

// Runs a command that must succeed, and returns all that it printed.
std::string Output(std::vector<std::string> command,
                   ProcessOptions options = {});

// Copies a program into `folder`, as "probe", with the libraries that it loads.
void Install(const std::string& name, const std::filesystem::path& folder);

}  // namespace tine::test

#endif  // TINE_TESTS_PROGRAMS_RUNNING_H_
