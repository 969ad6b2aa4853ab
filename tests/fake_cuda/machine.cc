// The files through which processes share the fake GPUs.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>

#include "tine/tests/fake_cuda/state.h"

namespace tine::fake_cuda {
namespace {

struct Folder {
  Folder() {
    const char* parent = std::getenv("TEST_TMPDIR");
    if (parent == nullptr) parent = std::getenv("TMPDIR");
    const char* chosen = std::getenv("TINE_FAKE_CUDA_DIR");
    path = chosen ? chosen
                  : std::string(parent ? parent : "/tmp") + "/tine-fake-cuda-" +
                        std::to_string(getuid());
    mkdir(path.c_str(), 0700);
  }

  std::string path;
};

}  // namespace

const std::string& MachineFolder() { return The<Folder>().path; }

std::string NewFileName(const std::string& prefix) {
  std::random_device random;
  return prefix + std::to_string(uint64_t{random()} << 32 | random());
}

int CreateHeldFile(const std::string& name, size_t size) {
  const int fd = open((MachineFolder() + "/" + name).c_str(),
                      O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd < 0) return -1;
  if (flock(fd, LOCK_EX) == 0 && ftruncate(fd, static_cast<off_t>(size)) == 0) {
    return fd;
  }
  close(fd);
  return -1;
}

int OpenFile(const std::string& name) {
  if (name.empty() || name.find("..") != std::string::npos) return -1;
  return open((MachineFolder() + "/" + name).c_str(), O_RDWR | O_CLOEXEC);
}

bool IsHeld(const std::string& name) {
  const int fd = OpenFile(name);
  if (fd < 0) return errno == EMFILE;
  const bool held = flock(fd, LOCK_SH | LOCK_NB) != 0;
  close(fd);
  return held;
}

std::shared_ptr<std::byte> MapFile(int fd, size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (data == MAP_FAILED) return nullptr;
  // A forked child must not seem to hold the file.
  madvise(data, size, MADV_DONTFORK);
  return {static_cast<std::byte*>(data),
          [size](std::byte* mapped) { munmap(mapped, size); }};
}

void Trace(const char* event, int gpu, size_t bytes) {
  const char* path = std::getenv("TINE_FAKE_CUDA_TRACE");
  if (path == nullptr) return;
  const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  if (fd < 0) return;
  dprintf(fd, "%s %d %d %zu\n", event, getpid(), gpu, bytes);
  close(fd);
}

}  // namespace tine::fake_cuda
