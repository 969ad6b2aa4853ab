#include "tine/launcher/process/internal/call/code_address.h"

#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tine/core/os/internal/modules.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/process/internal/call/builds.h"

namespace tine::internal {
namespace {

// A module's name is one of these, or "<path>\0<build>\0<list>". For a
// plug-in, the list has the builds of all the modules that were loaded since
// main began, since the plug-in may depend on any of them.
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

std::span<const Module> LateOnes(const Modules& modules) {
  return std::span(*modules).subspan(
      std::min(ModuleCountAtStart(), modules->size()));
}

absl::Status WriteLibraryAddress(Encoder& encoder, uintptr_t address) {
  TINE_ASSIGN_OR_RETURN(const Modules modules, LoadedModules());
  const auto module = std::ranges::find_if(
      *modules, [&](const Module& each) { return each.Holds(address); });
  if (module == modules->end()) {
    return absl::InvalidArgumentError(
        "The function is in no executable or library, so another process "
        "cannot find it. For generated code, use Launch under fork");
  }
  std::string name = AbsolutePath(module->path) + '\0' + module->build + '\0';
  const std::span<const Module> late = LateOnes(modules);
  if (!late.empty() && &*module >= &late.front()) name += ListBuilds(late);
  encoder.WriteBytes(name.data(), name.size());
  encoder.WriteUnsigned(address - module->base);
  return absl::OkStatus();
}

// Gives the base of the library that WriteLibraryAddress named.
absl::StatusOr<uintptr_t> FindOrLoad(std::string_view name) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, '\0');
  if (parts.size() != 3) return absl::DataLossError("A malformed code address");
  const std::string path(parts[0]);
  TINE_ASSIGN_OR_RETURN(Modules modules, LoadedModules());
  auto module = std::ranges::find(*modules, parts[1], &Module::build);
  if (module == modules->end()) {
    if (dlopen(path.c_str(), RTLD_NOW) == nullptr) {
      return absl::FailedPreconditionError(absl::StrCat(
          "The child cannot load the library that holds the function: ",
          Printable(dlerror()), ". Load it before tine::Init, or use fork"));
    }
    TINE_ASSIGN_OR_RETURN(modules, LoadedModules());
    module = std::ranges::find(*modules, parts[1], &Module::build);
    if (module == modules->end()) return OtherBuildError(path);
  }
  // On every call, since a library that failed this check stays loaded.
  TINE_RETURN_IF_ERROR(CheckBuilds(parts[2], LateOnes(modules)));
  return module->base;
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
  if (absl::Status error = WriteLibraryAddress(encoder, address); !error.ok()) {
    encoder.Fail(error);
  }
}

uintptr_t ReadCodeAddress(Decoder& decoder) {
  const std::string_view name = decoder.ReadBytes();
  const uintptr_t offset = decoder.ReadUnsigned();
  if (name == kAbsolute) return offset;
  if (name == kExecutable) return Executable().base + offset;
  const absl::StatusOr<uintptr_t> base = FindOrLoad(name);
  if (base.ok()) return *base + offset;
  decoder.Fail(base.status());
  return 0;
}

}  // namespace tine::internal
