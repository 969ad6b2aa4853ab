// Runs the SRU's layers on the CPU. The caller has checked the arguments.

#ifndef TINE_KERNELS_INTERNAL_SRU_CPU_H_
#define TINE_KERNELS_INTERNAL_SRU_CPU_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "tine/kernels/sru_model.h"

namespace tine::internal {

// Where a batch's steps lie among the rows of a matrix. Step t of sequence b is
// row first_row[t] + b, if that is below first_row[t + 1]. Such a row is
// padding from t = lengths[b] on.
struct SruBatchLayout {
  int64_t steps() const { return std::ssize(first_row) - 1; }
  int64_t rows() const { return first_row.back(); }
  int64_t batch() const { return std::ssize(lengths); }

  std::vector<int64_t> first_row = {0};
  std::vector<int64_t> lengths = {};
};

// `input` is [rows, input_size] and `output` [rows, output_size]. `state` is
// [layers, batch, output_size], and goes from the initial to the final state.
absl::Status RunSruOnCpu(const SruModel& model, const SruBatchLayout& layout,
                         const float* input, float* state, float* output);

}  // namespace tine::internal

#endif  // TINE_KERNELS_INTERNAL_SRU_CPU_H_
