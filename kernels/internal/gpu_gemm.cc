// The one file that uses cuBLAS.

#include <cublas_v2.h>
#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <map>
#include <mutex>
#include <string>

#include "absl/strings/str_cat.h"
#include "tine/core/cuda/internal/driver/gpu.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"
#include "tine/kernels/internal/gpu_calls.h"

namespace tine::internal {
namespace {

// The type of cublasGemmEx is spelled out, since cuBLAS's header overloads the
// name.
using GemmEx = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t,
                                  cublasOperation_t, int, int, int, const void*,
                                  const void*, cudaDataType, int, const void*,
                                  cudaDataType, int, const void*, void*,
                                  cudaDataType, int, cublasComputeType_t,
                                  cublasGemmAlgo_t);
static_assert(requires { static_cast<GemmEx>(&cublasGemmEx); });

absl::Status CublasStatus(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  if (status == CUBLAS_STATUS_ALLOC_FAILED) {
    return absl::ResourceExhaustedError(
        "cuBLAS is out of GPU memory. Use fewer workers or a smaller batch");
  }
  return absl::InternalError(
      absl::StrCat("cuBLAS failed with status ", static_cast<int>(status),
                   ". Check the GPU's free memory with nvidia-smi"));
}

struct Cublas {
  absl::Status Load() {
    if (gemm != nullptr) return absl::OkStatus();
    const std::string name = absl::StrCat("libcublas.so.", CUBLAS_VER_MAJOR);
    void* library = dlopen(name.c_str(), RTLD_NOW);
    if (library == nullptr) {
      library = dlopen((TINE_CUDA_ROOT "/lib64/" + name).c_str(), RTLD_NOW);
    }
    if (library != nullptr) {
      create =
          reinterpret_cast<decltype(create)>(dlsym(library, "cublasCreate_v2"));
      set_stream = reinterpret_cast<decltype(set_stream)>(
          dlsym(library, "cublasSetStream_v2"));
    }
    if (create != nullptr && set_stream != nullptr) {
      gemm = reinterpret_cast<GemmEx>(dlsym(library, "cublasGemmEx"));
    }
    if (gemm != nullptr) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat(
        "Cannot load ", name, ". Install it, or add it to LD_LIBRARY_PATH"));
  }

  // Held from choosing the stream to the call, since a cuBLAS handle has one
  // stream at a time.
  std::mutex mutex;
  decltype(&cublasCreate_v2) create = nullptr;
  decltype(&cublasSetStream_v2) set_stream = nullptr;
  GemmEx gemm = nullptr;
  std::map<int, cublasHandle_t> handles;
};

}  // namespace

absl::Status GemmOnGpu(const Tensor& left, const Tensor& right,
                       bool transpose_right, const Tensor& product) {
  const int64_t depth = left.shape().back();
  const int64_t columns = product.shape().back();
  const int64_t rows = left.size() / depth;
  if (std::max({rows, columns, depth}) > INT_MAX) {
    return absl::ResourceExhaustedError(
        "A matrix is past cuBLAS's limit of 2^31 rows. Split the batch");
  }
  TINE_ASSIGN_OR_RETURN(const Gpu* const gpu, OpenGpu(left.device().index()));
  const GpuScope scope(*gpu);
  Cublas& cublas = PerProcess<Cublas>();
  const std::lock_guard lock(cublas.mutex);
  TINE_RETURN_IF_ERROR(cublas.Load());
  if (!cublas.handles.contains(gpu->index)) {
    cublasHandle_t made = nullptr;
    TINE_RETURN_IF_ERROR(CublasStatus(cublas.create(&made)));
    cublas.handles[gpu->index] = made;
  }
  cublasHandle_t handle = cublas.handles[gpu->index];
  TINE_RETURN_IF_ERROR(CublasStatus(cublas.set_stream(handle, gpu->stream())));

  // cuBLAS reads by columns, and so sees each matrix transposed. It is asked
  // for productᵀ = rightᵀ × leftᵀ.
  const cudaDataType type =
      left.dtype() == DType::kFloat16 ? CUDA_R_16F : CUDA_R_32F;
  const auto m = static_cast<int>(columns);
  const auto n = static_cast<int>(rows);
  const auto k = static_cast<int>(depth);
  const float one = 1;
  const float zero = 0;
  return CublasStatus(cublas.gemm(
      handle, transpose_right ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N, m, n, k,
      &one, right.raw_data(), type, transpose_right ? k : m, left.raw_data(),
      type, k, &zero, product.raw_data(), type, m, CUBLAS_COMPUTE_32F,
      CUBLAS_GEMM_DEFAULT));
}

}  // namespace tine::internal
