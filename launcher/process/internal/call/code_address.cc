#include "tine/launcher/process/internal/call/code_address.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <climits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/modules.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

// A module's name is one of these, or "<path>\0<build id>".
constexpr std::string_view kExecutable;
constexpr std::string_view kAbsolute = "=";

// A relative path started where the process stood when it loaded the library,
// which only the loader remembers.
std::string AbsolutePath(const std::string& path) {
  if (path.starts_with('/')) return path;
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return path;
  char folder[PATH_MAX];
  const bool known = dlinfo(library, RTLD_DI_ORIGIN, folder) == 0;
  dlclose(library);
  if (!known) return path;
  return absl::StrCat(folder, "/", path.substr(path.rfind('/') + 1));
}

absl::StatusOr<Module> FindOrLoad(std::string_view name) {
  const std::string path(name.substr(0, name.find('\0')));
  const std::string_view id =
      name.substr(std::min(path.size() + 1, name.size()));
  std::optional<Module> module = FindModule([&](const Module& each) {
    return each.build_id == id && (each.has_build_id || each.path == path);
  });
  if (module) return *std::move(module);
  // This also finds a library that is loaded under another name.
  void* library = dlopen(path.c_str(), RTLD_NOW);
  const link_map* loaded = nullptr;
  if (library == nullptr ||
      dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The child cannot load the library that holds the function: ",
        Printable(dlerror()), ". Load it before tine::Init, or use fork"));
  }
  module = FindModule([&](const Module& each) {
    return each.Holds(reinterpret_cast<uintptr_t>(loaded->l_ld));
  });
  if (module && module->build_id == id) return *std::move(module);
  return absl::FailedPreconditionError(
      absl::StrCat(Printable(path),
                   " is not the build that the parent loaded. Restart the "
                   "program after replacing a library, or use fork"));
}

}  // namespace

void WriteCodeAddress(Encoder& encoder, uintptr_t address,
                      bool same_address_space) {
  const auto write = [&](std::string_view module, uintptr_t base) {
    encoder.WriteBytes(module.data(), module.size());
    encoder.WriteUnsigned(address - base);
  };
  if (address == 0) {
    return encoder.Fail(absl::InvalidArgumentError("The function is null"));
  }
  if (same_address_space) return write(kAbsolute, 0);
  if (Executable().Holds(address)) return write(kExecutable, Executable().base);
  const std::optional<Module> module =
      FindModule([&](const Module& each) { return each.Holds(address); });
  if (!module) {
    return encoder.Fail(absl::InvalidArgumentError(
        "The function is in no executable or library, so another process "
        "cannot find it. For generated code, use Launch under fork"));
  }
  write(AbsolutePath(module->path) + '\0' + module->build_id, module->base);
}

uintptr_t ReadCodeAddress(Decoder& decoder) {
  const std::string_view name = decoder.ReadBytes();
  const uintptr_t offset = decoder.ReadUnsigned();
  if (name == kAbsolute) return offset;
  if (name == kExecutable) return Executable().base + offset;
  const absl::StatusOr<Module> module = FindOrLoad(name);
  if (module.ok()) return module->base + offset;
  decoder.Fail(module.status());
  return 0;
}

}  // namespace tine::internal
