// Each file that is found in an ONNX model must be named in that model's bytes.

#include <sstream>
#include <string>
#include <vector>

#include "tine/examples/jobs/onnx_batch/model/external_data.h"
#include "tine/tests/fuzz/fuzz_target.h"

using tine::fuzz::Require;

namespace {

// A field of Protocol Buffers, with a number below 16 and under 128 bytes.
std::string Field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2),
                     static_cast<char>(bytes.size())} +
         bytes;
}

}  // namespace

std::vector<std::string> tine::fuzz::Seeds() {
  const std::string tensor =
      "\x08\x03" + Field(13, Field(1, "location") + Field(2, "weights.bin"));
  const std::string graph = Field(5, tensor);
  std::vector<std::string> seeds = {
      "\x08\x09" + Field(7, graph),
      Field(7, Field(1, Field(5, "\x15wxyz" + Field(6, graph))))};
  for (const std::string& seed : seeds) {
    std::istringstream model(seed);
    Require(onnx_batch::ExternalDataFiles(model)->contains("weights.bin"));
  }
  return seeds;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  std::istringstream model(bytes);
  const auto files = onnx_batch::ExternalDataFiles(model);
  if (!files.ok()) return 0;
  for (const std::string& file : *files) {
    Require(bytes.find(file) != bytes.npos);
  }
  return 0;
}
