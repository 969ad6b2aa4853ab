// The zip reader must stay inside the file, and give only members that are
// whole.

#include <string>
#include <string_view>
#include <vector>

#include "tine/launcher/batch/internal/io/zip_file.h"
#include "tine/tests/fuzz/fuzz_target.h"

using tine::fuzz::Require;

std::vector<std::string> tine::fuzz::Seeds() {
  return ReadFolder("tests/launcher/batch/npz");
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  const auto read = [&](uint64_t offset, size_t count, char* to) {
    Require(offset <= size && count <= size - offset);
    bytes.copy(to, count, offset);
    return absl::OkStatus();
  };
  const tine::internal::batch::ZipSource source = {size, read};
  const auto members = ReadZipDirectory(source);
  if (!members.ok()) return 0;
  for (const auto& member : *members) {
    const absl::StatusOr<tine::Tensor> contents = ReadZipMember(source, member);
    if (!contents.ok()) continue;
    const std::string_view text(static_cast<char*>(contents->raw_data()),
                                contents->nbytes());
    Require(text.size() == member.size);
    // Method 0 stores a member as it is.
    Require(member.method != 0 || bytes.find(text) != bytes.npos);
  }
  return 0;
}
