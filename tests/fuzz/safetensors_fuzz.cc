// The safetensors reader must say the same of a file as of its bytes, and what
// it accepts must survive writing and reading again. An input may also be the
// index of the shards that lie beside it.

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tine/serialization/formats/safetensors.h"
#include "tine/tests/fuzz/fuzz_target.h"

namespace {

using tine::fuzz::Require;

constexpr std::string_view kFixtures =
    "tests/serialization/formats/fixtures/safetensors";

std::filesystem::path MakeFolderWithShards() {
  std::filesystem::path folder = tine::fuzz::ScratchFolder() / "checkpoint";
  std::filesystem::copy(kFixtures, folder);
  return folder;
}

std::string_view BytesOf(const tine::Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw_data()), tensor.nbytes()};
}

bool Same(const tine::TensorFile& a, const tine::TensorFile& b) {
  const auto same_entry = [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.dtype() == y.second.dtype() &&
           x.second.shape() == y.second.shape() &&
           BytesOf(x.second) == BytesOf(y.second);
  };
  return a.metadata == b.metadata &&
         std::ranges::equal(a.tensors, b.tensors, same_entry);
}

}  // namespace

std::vector<std::string> tine::fuzz::Seeds() {
  std::vector<std::string> seeds = ReadFolder(kFixtures);
  seeds.emplace_back(
      R"(#{"__metadata__":{"k":"v"},)"
      R"("a":{"dtype":"BOOL","shape":[1,1,1],"data_offsets":[0,1]},)"
      R"("b":{"dtype":"I16","shape":[2],"data_offsets":[1,5]}}|abcde)");
  seeds.emplace_back(
      R"(#{"a":{"dtype":"F8_E8M0","shape":[2],"data_offsets":[0,2]},)"
      R"("b":{"dtype":"F4","shape":[4],"data_offsets":[2,4]}}|abcd)");
  return seeds;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::filesystem::path folder = MakeFolderWithShards();
  const std::string file = tine::fuzz::WithHeaderLength(
      {reinterpret_cast<const char*>(data), size}, "", 8);
  // A string's spare room would hide a read past the end.
  const std::vector<char> exact(file.begin(), file.end());
  const std::string_view bytes(exact.data(), exact.size());
  tine::fuzz::WriteFile(folder / "input", bytes);
  auto mapped = tine::ReadSafetensors(folder / "input");
  const auto copied = tine::ParseSafetensors(bytes);
  if (copied.ok()) Require(mapped.ok() && Same(*mapped, *copied));
  if (!mapped.ok()) return 0;
  // An index has no zero byte at its start, and a header's length has several.
  const bool is_index = bytes.substr(0, 8).find('\0') == std::string_view::npos;
  Require(copied.ok() || is_index);

  std::erase_if(mapped->metadata, [](const auto& entry) {
    return entry.first.starts_with(tine::kUnreadTensorPrefix);
  });
  std::filesystem::remove(folder / "output");
  Require(tine::WriteSafetensors(folder / "output", *mapped).ok());
  Require(Same(*mapped, tine::ReadSafetensors(folder / "output").value()));
  return 0;
}
