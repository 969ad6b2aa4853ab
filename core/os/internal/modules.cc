#include "tine/core/os/internal/modules.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "tine/core/memory/internal/storage.h"
#include "tine/core/os/internal/fork.h"

namespace tine::internal {
namespace {

// Calls `visit` on each module, the executable first, until it returns true.
void VisitModules(absl::FunctionRef<bool(const dl_phdr_info&)> visit) {
  // With older versions of glibc, a fork during dl_iterate_phdr leaves the
  // loader's list locked in the child.
  const ForkGuard guard;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* data) -> int {
        return (*static_cast<decltype(visit)*>(data))(*info) ? 1 : 0;
      },
      &visit);
}

std::string BuildIdIn(std::string_view notes, size_t alignment) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t contents = RoundUp(sizeof note + note.n_namesz, alignment);
    if (contents + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID &&
        notes.substr(sizeof note, note.n_namesz).starts_with("GNU")) {
      return std::string(notes.substr(contents, note.n_descsz));
    }
    notes.remove_prefix(
        std::min(notes.size(), RoundUp(contents + note.n_descsz, alignment)));
  }
  return "";
}

// For a module with no build id: a digest of its segments' places and sizes,
// which nearly any change that moves a function alters.
std::string LayoutId(const dl_phdr_info& info) {
  const size_t digest = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(info.dlpi_phdr),
       info.dlpi_phnum * sizeof *info.dlpi_phdr});
  return {reinterpret_cast<const char*>(&digest), sizeof digest};
}

Module Describe(const dl_phdr_info& info) {
  Module module{.path = info.dlpi_name,
                .build_id = "",
                .base = info.dlpi_addr,
                .begin = UINTPTR_MAX};
  for (int i = 0; i < info.dlpi_phnum; ++i) {
    const ElfW(Phdr) & segment = info.dlpi_phdr[i];
    const uintptr_t start = info.dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD) {
      module.begin = std::min(module.begin, start);
      module.end = std::max<uintptr_t>(module.end, start + segment.p_memsz);
    } else if (segment.p_type == PT_NOTE && module.build_id.empty()) {
      module.build_id =
          BuildIdIn({reinterpret_cast<const char*>(start), segment.p_memsz},
                    segment.p_align == 8 ? 8 : 4);
    }
  }
  module.has_build_id = !module.build_id.empty();
  if (!module.has_build_id) module.build_id = LayoutId(info);
  return module;
}

}  // namespace

const Module& Executable() {
  static constinit std::atomic<const Module*> known{nullptr};
  if (known.load(std::memory_order_acquire) == nullptr) {
    VisitModules([](const dl_phdr_info& info) {
      if (known.load() == nullptr) known.store(new Module(Describe(info)));
      return true;
    });
  }
  return *known.load(std::memory_order_acquire);
}

std::optional<Module> FindModule(
    absl::FunctionRef<bool(const Module&)> wanted) {
  std::optional<Module> found;
  VisitModules([&](const dl_phdr_info& info) {
    if (Module module = Describe(info); wanted(module)) {
      found = std::move(module);
    }
    return found.has_value();
  });
  return found;
}

void ForEachLoadedSymbol(std::string_view name_part, const char* symbol,
                         absl::FunctionRef<void(void*)> use) {
  std::vector<std::string> paths;
  VisitModules([&](const dl_phdr_info& info) {
    const std::string_view path = info.dlpi_name;
    if (path.find(name_part, path.rfind('/') + 1) != std::string_view::npos) {
      paths.emplace_back(path);
    }
    return false;
  });
  for (const std::string& path : paths) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    if (void* address = dlsym(library, symbol)) use(address);
    dlclose(library);
  }
}

}  // namespace tine::internal
