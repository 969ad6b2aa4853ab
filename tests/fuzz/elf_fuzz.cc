// Looking for a function in any file stays inside that file.

#include <elf.h>

#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "tine/core/os/internal/elf_symbols.h"
#include "tine/tests/fuzz/fuzz_target.h"

namespace tine::fuzz {
namespace {

constexpr uint64_t kAddress = 0x1010;

struct File {
  Elf64_Ehdr header;
  Elf64_Shdr sections[2];
  Elf64_Sym symbol;
  char names[8];
};

}  // namespace

std::vector<std::string> Seeds() {
  File file{};
  std::memcpy(file.header.e_ident, ELFMAG, SELFMAG);
  file.header.e_shoff = offsetof(File, sections);
  file.header.e_shnum = 2;
  file.sections[0].sh_type = SHT_SYMTAB;
  file.sections[0].sh_offset = offsetof(File, symbol);
  file.sections[0].sh_size = sizeof file.symbol;
  file.sections[0].sh_link = 1;
  file.sections[1].sh_offset = offsetof(File, names);
  file.sections[1].sh_size = sizeof file.names;
  file.symbol = {1, ELF64_ST_INFO(STB_LOCAL, STT_FUNC), 0, 1, 0x1000, 0x20};
  std::memcpy(file.names, "\0name", 6);
  const std::string bytes(reinterpret_cast<const char*>(&file), sizeof file);
  Require(internal::FindFunctionName(bytes, kAddress) == "name");
  Require(internal::FindFunctionName(bytes, 0x1020).empty());
  return {bytes};
}

}  // namespace tine::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // A block of its own, so that ASan sees a read past its end.
  const std::vector<char> exact(data, data + size);
  const std::string_view file(exact.data(), exact.size());
  const std::string_view name =
      tine::internal::FindFunctionName(file, tine::fuzz::kAddress);
  tine::fuzz::Require(name.empty() || (name.begin() >= file.begin() &&
                                       name.end() <= file.end()));
  return 0;
}
