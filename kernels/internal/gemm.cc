// BLIS supplies the packing and multiplying micro-kernels, which are pure
// functions, and the loops around them are here. Its own sgemm would start
// threads when the environment asks, take locks that a fork can copy while they
// are held, and keep its packing buffers for good.

#include "tine/kernels/internal/gemm.h"

#include <algorithm>
#include <cstdlib>

#include "blis/blis.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/os/internal/thread_pool.h"
#include "tine/kernels/internal/scratch.h"

namespace tine::internal {
namespace {

constexpr float kZero = 0;
constexpr float kOne = 1;
// Micro-kernels load their panels with aligned instructions.
constexpr int64_t kAlignmentFloats = 16;
// About 50 microseconds' work, well over what waking a thread costs.
constexpr double kMultipliesPerThread = 2e6;

int64_t DivideUp(int64_t value, int64_t by) { return (value + by - 1) / by; }
int64_t RoundUp(int64_t value, int64_t to) { return DivideUp(value, to) * to; }

arch_t ChooseArchitecture() {
  const arch_t detected = bli_arch_query_id();
#if defined(__x86_64__) && defined(BLIS_CONFIG_HASWELL)
  // BLIS picks kernels by the CPU's model number, and falls back to plain C on
  // a CPU that is newer than BLIS.
  if (detected == BLIS_ARCH_GENERIC &&
      std::getenv("BLIS_ARCH_TYPE") == nullptr &&
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return BLIS_ARCH_HASWELL;
  }
#endif
  return detected;
}

// How a micro-kernel wants one operand: in panels of `width` rows of a, or
// columns of b.
struct PanelFormat {
  int64_t Floats(int64_t depth) const {
    return RoundUp(depth * stride, kAlignmentFloats);
  }

  int64_t width = 0;
  int64_t stride = 0;
  int64_t copies = 0;
};

class MicroKernels {
 public:
  // PerProcess holds off fork() meanwhile, so BLIS is never half initialized.
  MicroKernels() {
    bli_init();
    architecture_ = ChooseArchitecture();
    context_ = bli_gks_lookup_id(architecture_);
    pack_ = reinterpret_cast<packm_cxk_ker_ft>(
        bli_cntx_get_ukr_dt(BLIS_FLOAT, BLIS_PACKM_KER, context_));
    multiply_ = reinterpret_cast<gemm_ukr_ft>(
        bli_cntx_get_ukr_dt(BLIS_FLOAT, BLIS_GEMM_UKR, context_));
    transposed_ =
        bli_cntx_ukr_prefers_cols_dt(BLIS_FLOAT, BLIS_GEMM_UKR, context_);
    rows_ = Format(BLIS_MR, BLIS_BBM);
    columns_ = Format(BLIS_NR, BLIS_BBN);
    if (transposed_) std::swap(rows_, columns_);
  }

  std::string_view name() const { return bli_arch_string(architecture_); }
  const PanelFormat& rows() const { return rows_; }
  const PanelFormat& columns() const { return columns_; }
  int64_t BlockSize(bszid_t id) const {
    return bli_cntx_get_blksz_def_dt(BLIS_FLOAT, id, context_);
  }

  // Packs the first `count` rows and `depth` columns of `source`.
  void Pack(const PanelFormat& format, MatrixView source, int64_t count,
            int64_t depth, float* panels) const {
    for (int64_t i = 0; i < count; i += format.width) {
      pack_(BLIS_NO_CONJUGATE, BLIS_PACKED_PANELS,
            std::min(format.width, count - i), format.width, format.copies,
            depth, depth, &kOne, source.data + i * source.row_stride,
            source.row_stride, source.column_stride, panels, format.stride,
            nullptr, context_);
      panels += format.Floats(depth);
    }
  }

  // Stores in c, or adds to it, the product of two packed blocks.
  void Multiply(int64_t m, int64_t n, int64_t depth, const float* a,
                const float* b, bool add, float* c, int64_t c_stride) const {
    const float* beta = add ? &kOne : &kZero;
    auxinfo_t hints = {};
    for (int64_t j = 0; j < n; j += columns_.width) {
      const int64_t width = std::min(columns_.width, n - j);
      const float* panel = a;
      for (int64_t i = 0; i < m; i += rows_.width) {
        const int64_t height = std::min(rows_.width, m - i);
        const float* next = panel + rows_.Floats(depth);
        float* tile = c + i * c_stride + j;
        if (transposed_) {
          bli_auxinfo_set_next_ab(b, next, &hints);
          multiply_(width, height, depth, &kOne, b, panel, beta, tile, 1,
                    c_stride, &hints, context_);
        } else {
          bli_auxinfo_set_next_ab(next, b, &hints);
          multiply_(height, width, depth, &kOne, panel, b, beta, tile, c_stride,
                    1, &hints, context_);
        }
        panel = next;
      }
      b += columns_.Floats(depth);
    }
  }

 private:
  PanelFormat Format(bszid_t width, bszid_t copies) const {
    return {.width = BlockSize(width),
            .stride = bli_cntx_get_blksz_max_dt(BLIS_FLOAT, width, context_),
            .copies = BlockSize(copies)};
  }

  arch_t architecture_;
  const cntx_t* context_;
  packm_cxk_ker_ft pack_;
  gemm_ukr_ft multiply_;
  // A kernel that is fastest on column-major tiles computes c' = b' * a'.
  bool transposed_;
  PanelFormat rows_;
  PanelFormat columns_;
};

MatrixView From(MatrixView matrix, int64_t row, int64_t column) {
  matrix.data += row * matrix.row_stride + column * matrix.column_stride;
  return matrix;
}

// Multiplies on one thread, in blocks that fit the caches. A product may have
// up to the sizes given to the constructor.
class BlockedProduct {
 public:
  BlockedProduct(const MicroKernels& kernels, int64_t m, int64_t n, int64_t k)
      : kernels_(kernels),
        depth_(DivideUp(k, DivideUp(k, kernels.BlockSize(BLIS_KC)))),
        height_(RoundUp(std::min(m, kernels.BlockSize(BLIS_MC)),
                        kernels.rows().width)),
        // A block of b that is used once should stay in the nearer caches.
        width_(RoundUp(
            std::min(n, m <= height_ ? 256 : kernels.BlockSize(BLIS_NC)),
            kernels.columns().width)) {}

  int64_t scratch_floats() const {
    const PanelFormat& columns = kernels_.columns();
    return a_floats() + width_ / columns.width * columns.Floats(depth_);
  }

  void Run(int64_t m, int64_t n, int64_t k, MatrixView a, MatrixView b,
           float* c, int64_t c_stride, float* scratch) const {
    float* packed_b = scratch + a_floats();
    const MatrixView b_transposed = {b.data, b.column_stride, b.row_stride};
    for (int64_t p = 0; p < k; p += depth_) {
      const int64_t depth = std::min(depth_, k - p);
      for (int64_t j = 0; j < n; j += width_) {
        const int64_t width = std::min(width_, n - j);
        kernels_.Pack(kernels_.columns(), From(b_transposed, j, p), width,
                      depth, packed_b);
        for (int64_t i = 0; i < m; i += height_) {
          const int64_t height = std::min(height_, m - i);
          if (j == 0 || m > height_) {
            kernels_.Pack(kernels_.rows(), From(a, i, p), height, depth,
                          scratch);
          }
          kernels_.Multiply(height, width, depth, scratch, packed_b, p > 0,
                            c + i * c_stride + j, c_stride);
        }
      }
    }
  }

 private:
  int64_t a_floats() const {
    return height_ / kernels_.rows().width * kernels_.rows().Floats(depth_);
  }

  const MicroKernels& kernels_;
  int64_t depth_;
  int64_t height_;
  int64_t width_;
};

struct Share {
  int64_t height;
  int64_t width;
};

// The block of c that each thread computes. The squarest block is chosen, since
// it needs the least packing.
Share ShareOfEachThread(const MicroKernels& kernels, int64_t m, int64_t n,
                        int64_t k) {
  const double multiplies =
      static_cast<double>(m) * static_cast<double>(n) * static_cast<double>(k);
  const auto threads = static_cast<int64_t>(std::clamp<double>(
      multiplies / kMultipliesPerThread, 1, ComputeThreadCount()));
  Share best = {m, n};
  for (int64_t down = 1; down <= threads; ++down) {
    const Share share = {
        RoundUp(DivideUp(m, down), kernels.rows().width),
        RoundUp(DivideUp(n, threads / down), kernels.columns().width)};
    if (threads % down == 0 &&
        share.height + share.width < best.height + best.width) {
      best = share;
    }
  }
  return best;
}

}  // namespace

absl::Status Gemm(int64_t m, int64_t n, int64_t k, MatrixView a, MatrixView b,
                  float* c) {
  if (m == 0 || n == 0) return absl::OkStatus();
  const auto& kernels = PerProcess<MicroKernels>();
  const Share share = ShareOfEachThread(kernels, m, n, k);
  const int64_t across = DivideUp(n, share.width);
  const int64_t shares = DivideUp(m, share.height) * across;
  const BlockedProduct product(kernels, share.height, share.width, k);
  TINE_ASSIGN_OR_RETURN(const Scratch scratch,
                        TakeScratch(shares * product.scratch_floats()));
  ParallelFor(shares, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t i = index / across * share.height;
      const int64_t j = index % across * share.width;
      product.Run(std::min(share.height, m - i), std::min(share.width, n - j),
                  k, From(a, i, 0), From(b, 0, j), c + i * n + j, n,
                  scratch.get() + index * product.scratch_floats());
    }
  });
  return absl::OkStatus();
}

std::string_view GemmKernelName() { return PerProcess<MicroKernels>().name(); }

}  // namespace tine::internal
