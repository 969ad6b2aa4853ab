// The C++ side of "Sharing memory with another program" in docs/files.md.
// numpy_memfd.py runs it, as: numpy_memfd DESCRIPTOR ROWS COLUMNS

#include <cstdint>
#include <iostream>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "tine/tine.h"

namespace {

absl::Status Double(const tine::Tensor& array) {
  TINE_ASSIGN_OR_RETURN(const auto values, array.values<float>());
  for (float& value : values) value *= 2;
  return absl::OkStatus();
}

absl::Status DoubleInWorker(int fd, int64_t rows, int64_t columns) {
  const tine::TensorLayout layout{.dtype = tine::DType::kFloat32,
                                  .shape = {rows, columns}};
  TINE_ASSIGN_OR_RETURN(const auto array, tine::OpenSharedTensor(fd, layout));
  TINE_ASSIGN_OR_RETURN(auto pool, tine::LaunchPool({}, {.workers = 1}));
  return pool.Submit(&Double, array).Get();
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  int fd = -1;
  int64_t rows = 0;
  int64_t columns = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[1], &fd) ||
      !absl::SimpleAtoi(argv[2], &rows) ||
      !absl::SimpleAtoi(argv[3], &columns)) {
    std::cerr << "Usage: numpy_memfd DESCRIPTOR ROWS COLUMNS\n";
    return 2;
  }
  const absl::Status status = DoubleInWorker(fd, rows, columns);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
