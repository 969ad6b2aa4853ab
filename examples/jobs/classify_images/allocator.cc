#include "tine/examples/jobs/classify_images/allocator.h"

#include <malloc.h>

#include <cstddef>
#include <cstdint>
#include <new>

#include "c10/core/Allocator.h"
#include "c10/core/CPUAllocator.h"
#include "c10/core/alignment.h"

namespace vision {
namespace {

// libtorch's own calls posix_memalign, which in glibc asks for more than it
// later frees. A freed tensor is then too small for the next of its size, and
// the heap grows to over twice what is in use.
class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    auto* block = static_cast<uint8_t*>(operator new(bytes + c10::gAlignment));
    const size_t gap =
        c10::gAlignment - reinterpret_cast<uintptr_t>(block) % c10::gAlignment;
    uint8_t* data = block + gap;
    data[-1] = static_cast<uint8_t>(gap);
    return {data, data, &Free, c10::Device(c10::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &Free; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void Free(void* address) {
    auto* data = static_cast<uint8_t*>(address);
    if (data != nullptr) operator delete(data - data[-1]);
  }
};

}  // namespace

void ReuseTensorMemory() {
  // Or malloc would give each layer's maps back, and fault them in again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  static auto* const allocator = new Allocator;
  c10::SetCPUAllocator(allocator);
}

}  // namespace vision
