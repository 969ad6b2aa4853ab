// Reads the files of /proc and /sys, whose size is not known in advance.

#ifndef TINE_CORE_OS_INTERNAL_PROC_FILE_H_
#define TINE_CORE_OS_INTERNAL_PROC_FILE_H_

#include <string>

namespace tine::internal {

// The whole text of the file, or "" if it cannot be read.
std::string ReadProcFile(const std::string& path);

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_PROC_FILE_H_
