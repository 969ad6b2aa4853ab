// Whatever the .npy reader accepts must survive writing and reading again.

#include <string>
#include <string_view>
#include <vector>

#include "tine/serialization/formats/npy.h"
#include "tine/tests/fuzz/fuzz_target.h"

using tine::fuzz::Require;

std::vector<std::string> tine::fuzz::Seeds() {
  std::vector<std::string> seeds =
      ReadFolder("tests/serialization/formats/fixtures");
  std::erase_if(seeds,
                [](const std::string& seed) { return seed.size() > 512; });
  seeds.emplace_back(
      "#{'descr':'>i2','fortran_order':True,'shape':(1,2,1,1,)}|abcd");
  seeds.emplace_back("#{'shape':(0,1,1,),'descr':'b1','fortran_order':False}|");
  seeds.emplace_back(
      "#{u'descr':u'float32',u'fortran_order':False,u'shape':(1,)}|abcd");
  return seeds;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes = tine::fuzz::WithHeaderLength(
      {reinterpret_cast<const char*>(data), size}, {"\x93NUMPY\1\0", 8}, 2);
  // A string's spare room would hide a read past the end.
  const std::vector<char> exact(bytes.begin(), bytes.end());
  const absl::StatusOr<tine::Tensor> tensor =
      tine::ParseNpy({exact.data(), exact.size()});
  if (!tensor.ok()) return 0;
  Require(tensor->is_contiguous() && tensor->nbytes() < size);
  const std::string encoded = tine::EncodeNpy(*tensor).value();
  const tine::Tensor again = tine::ParseNpy(encoded).value();
  Require(again.dtype() == tensor->dtype() && again.shape() == tensor->shape());
  Require(tine::EncodeNpy(again).value() == encoded);
  return 0;
}
