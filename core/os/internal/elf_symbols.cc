#include "tine/core/os/internal/elf_symbols.h"

#include <elf.h>
#include <link.h>

#include <cstring>

namespace tine::internal {
namespace {

// As much of that range as the file has.
std::string_view Part(std::string_view file, uint64_t offset, uint64_t size) {
  return offset > file.size() ? std::string_view() : file.substr(offset, size);
}

// Zeros if the table is too short.
template <typename Entry>
Entry EntryAt(std::string_view table, uint64_t index) {
  Entry entry{};
  if (index < table.size() / sizeof entry) {
    std::memcpy(&entry, table.data() + index * sizeof entry, sizeof entry);
  }
  return entry;
}

std::string_view FindIn(std::string_view symbols, std::string_view names,
                        uint64_t address) {
  for (size_t i = 0; i < symbols.size() / sizeof(ElfW(Sym)); ++i) {
    const auto symbol = EntryAt<ElfW(Sym)>(symbols, i);
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC &&
        symbol.st_shndx != SHN_UNDEF &&
        address - symbol.st_value < symbol.st_size) {
      const std::string_view name = Part(names, symbol.st_name, names.size());
      return name.substr(0, name.find('\0'));
    }
  }
  return {};
}

}  // namespace

std::string_view FindFunctionName(std::string_view file, uint64_t address) {
  if (!file.starts_with(ELFMAG)) return {};
  const auto header = EntryAt<ElfW(Ehdr)>(file, 0);
  const std::string_view sections =
      Part(file, header.e_shoff, header.e_shnum * sizeof(ElfW(Shdr)));
  // A stripped file has only the second, with the functions that it exports.
  for (const uint32_t type : {SHT_SYMTAB, SHT_DYNSYM}) {
    for (size_t i = 0; i < header.e_shnum; ++i) {
      const auto symbols = EntryAt<ElfW(Shdr)>(sections, i);
      if (symbols.sh_type != type) continue;
      const auto names = EntryAt<ElfW(Shdr)>(sections, symbols.sh_link);
      return FindIn(Part(file, symbols.sh_offset, symbols.sh_size),
                    Part(file, names.sh_offset, names.sh_size), address);
    }
  }
  return {};
}

}  // namespace tine::internal
