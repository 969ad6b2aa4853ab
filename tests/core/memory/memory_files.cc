#include "tine/tests/core/memory/memory_files.h"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <system_error>

namespace tine::test {

int64_t MemoryFileBytes() {
  std::set<ino_t> seen;
  int64_t bytes = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::string name = std::filesystem::read_symlink(entry, closed);
    struct stat file{};
    if (name.starts_with("/memfd:tine-") &&
        !name.starts_with("/memfd:tine-channel") &&
        stat(entry.path().c_str(), &file) == 0 &&
        seen.insert(file.st_ino).second) {
      bytes += file.st_blocks * 512;
    }
  }
  return bytes;
}

int64_t MappedBufferBytes() {
  std::ifstream maps("/proc/self/maps");
  int64_t bytes = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:tine-buffer") == std::string::npos) continue;
    size_t dash = 0;
    const int64_t begin = std::stoll(line, &dash, 16);
    bytes += std::stoll(line.substr(dash + 1), nullptr, 16) - begin;
  }
  return bytes;
}

}  // namespace tine::test
