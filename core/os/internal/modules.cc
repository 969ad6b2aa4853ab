#include "tine/core/os/internal/modules.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "tine/core/memory/internal/storage.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/mapped_inodes.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// Calls `visit` on each module, the executable first, until it returns true.
// glibc releases the loader's lock if `visit` throws.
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

constinit size_t count_at_start = 0;

[[gnu::constructor(101)]] void CountModules() {
  VisitModules([](const dl_phdr_info&) {
    ++count_at_start;
    return false;
  });
}

std::string BuildIdIn(std::string_view notes, size_t alignment) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t contents = RoundUp(sizeof note + note.n_namesz, alignment);
    if (contents + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID &&
        notes.substr(sizeof note, note.n_namesz).starts_with("GNU")) {
      return absl::BytesToHexString(notes.substr(contents, note.n_descsz));
    }
    notes.remove_prefix(
        std::min(notes.size(), RoundUp(contents + note.n_descsz, alignment)));
  }
  return "";
}

// A digest of the places and sizes of the module's segments.
size_t LayoutOf(const dl_phdr_info& info) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(info.dlpi_phdr),
       info.dlpi_phnum * sizeof *info.dlpi_phdr});
}

Module Describe(const dl_phdr_info& info) {
  Module module{.path = info.dlpi_name,
                .build = "",
                .base = info.dlpi_addr,
                .begin = UINTPTR_MAX};
  for (int i = 0; i < info.dlpi_phnum; ++i) {
    const ElfW(Phdr) & segment = info.dlpi_phdr[i];
    const uintptr_t start = info.dlpi_addr + segment.p_vaddr;
    if (segment.p_type == PT_LOAD) {
      module.begin = std::min(module.begin, start);
      module.end = std::max<uintptr_t>(module.end, start + segment.p_memsz);
    } else if (segment.p_type == PT_NOTE && module.build.empty()) {
      module.build =
          BuildIdIn({reinterpret_cast<const char*>(start), segment.p_memsz},
                    segment.p_align == 8 ? 8 : 4);
    }
  }
  return module;
}

// A small change to a library often leaves its layout as it was, so one with no
// build id is told by its file too. A linker writes a new file, whose inode
// cannot be that of one that is still mapped.
absl::Status AppendInodes(std::vector<Module>& modules,
                          const std::vector<size_t>& indices) {
  if (indices.empty()) return absl::OkStatus();
  std::vector<uintptr_t> addresses;
  addresses.reserve(indices.size());
  for (const size_t index : indices) addresses.push_back(modules[index].begin);
  TINE_ASSIGN_OR_RETURN(const std::vector<uint64_t> inodes,
                        MappedInodes(addresses));
  for (size_t i = 0; i < indices.size(); ++i) {
    absl::StrAppend(&modules[indices[i]].build, "@", inodes[i]);
  }
  return absl::OkStatus();
}

// The loader's count of the modules that it has loaded and unloaded.
uint64_t ChangeCount(const dl_phdr_info& info) {
  return info.dlpi_adds + info.dlpi_subs;
}

struct KnownModules {
  uint64_t changes = 0;
  Modules list;
};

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

absl::StatusOr<Modules> LoadedModules() {
  KnownModules now;
  std::vector<Module> modules;
  std::vector<size_t> without_id;
  VisitModules([&](const dl_phdr_info& info) {
    now.changes = ChangeCount(info);
    const ForkGuard guard;
    const KnownModules& known = Inherited<KnownModules>(guard);
    if (known.list != nullptr && known.changes == now.changes) {
      now.list = known.list;
      return true;
    }
    Module& module = modules.emplace_back(Describe(info));
    if (module.build.empty()) {
      module.build = absl::StrCat(absl::Hex(LayoutOf(info)));
      without_id.push_back(modules.size() - 1);
    }
    return false;
  });
  if (now.list != nullptr) return now.list;
  TINE_RETURN_IF_ERROR(AppendInodes(modules, without_id));
  now.list = std::make_shared<const std::vector<Module>>(std::move(modules));
  const ForkGuard guard;
  Inherited<KnownModules>(guard) = now;
  return now.list;
}

size_t ModuleCountAtStart() { return count_at_start; }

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
