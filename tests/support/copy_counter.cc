#include "tine/tests/support/copy_counter.h"

#include <sys/types.h>

#include <atomic>
#include <cstddef>

namespace tine::test {
namespace {

constinit std::atomic<int64_t> copied{0};
constinit std::atomic<int64_t> reserved{0};

void CountCopy(size_t size) {
  if (size >= 64 << 10) copied += static_cast<int64_t>(size);
}

}  // namespace

int64_t CopiedBytes() { return copied; }
int64_t ReservedBytes() { return reserved; }

// The names that the linker's --wrap uses.
void* RealMemcpy(void*, const void*, size_t) asm("__real_memcpy");
void* RealMemmove(void*, const void*, size_t) asm("__real_memmove");
int RealFallocate(int, int, off_t, off_t) asm("__real_fallocate");
void* Memcpy(void*, const void*, size_t) asm("__wrap_memcpy");
void* Memmove(void*, const void*, size_t) asm("__wrap_memmove");
int Fallocate(int, int, off_t, off_t) asm("__wrap_fallocate");

void* Memcpy(void* to, const void* from, size_t size) {
  CountCopy(size);
  return RealMemcpy(to, from, size);
}

void* Memmove(void* to, const void* from, size_t size) {
  CountCopy(size);
  return RealMemmove(to, from, size);
}

int Fallocate(int fd, int mode, off_t offset, off_t size) {
  if (mode == 0) reserved += size;
  return RealFallocate(fd, mode, offset, size);
}

}  // namespace tine::test
