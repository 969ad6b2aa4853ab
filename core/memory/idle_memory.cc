#include "tine/core/memory/idle_memory.h"

#include "tine/core/memory/internal/idle_hook.h"
#include "tine/core/memory/internal/lease.h"
#include "tine/core/memory/internal/lease_import.h"
#include "tine/core/memory/internal/recycler.h"
#include "tine/core/memory/internal/shared_allocator.h"
#include "tine/core/os/internal/out_of_memory.h"

namespace tine {

void SetIdleMemoryLimit(size_t bytes) {
  internal::SetKeptBytesLimit(bytes);
  internal::TrimBuffers(bytes);
  internal::TrimImports(bytes);
  internal::TrimSlabs(bytes);
}

size_t IdleMemoryLimit() { return internal::KeptBytesLimit(); }

void ReleaseIdleMemory() {
  if (void (*hook)() = internal::release_idle_hook) {
    internal::CatchOutOfMemory(hook).IgnoreError();
  }
  internal::TrimBuffers(0);
  internal::TrimImports(0);
  internal::TrimSlabs(0);
}

}  // namespace tine
