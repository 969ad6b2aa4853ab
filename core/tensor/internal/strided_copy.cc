#include "tine/core/tensor/internal/strided_copy.h"

#include <cstring>

#include "absl/container/inlined_vector.h"
#include "tine/core/tensor/internal/layout.h"

namespace tine::internal {
namespace {

// A constant size lets memcpy compile to one move.
template <size_t kSize>
void CopyRun(std::byte* to, const std::byte* from, const CopyLoop& loop) {
  for (int64_t i = 0; i < loop.count; ++i) {
    std::memcpy(to + i * loop.to_step, from + i * loop.from_step, kSize);
  }
}

void CopyLoops(std::byte* to, const std::byte* from,
               absl::Span<const CopyLoop> loops, int64_t element) {
  const CopyLoop& loop = loops.front();
  if (loops.size() > 1) {
    for (int64_t i = 0; i < loop.count; ++i) {
      CopyLoops(to + i * loop.to_step, from + i * loop.from_step,
                loops.subspan(1), element);
    }
  } else if (loop.to_step == element && loop.from_step == element) {
    std::memcpy(to, from, loop.count * element);
  } else if (element == 1) {
    CopyRun<1>(to, from, loop);
  } else if (element == 2) {
    CopyRun<2>(to, from, loop);
  } else if (element == 4) {
    CopyRun<4>(to, from, loop);
  } else {
    CopyRun<8>(to, from, loop);
  }
}

}  // namespace

absl::InlinedVector<CopyLoop, 6> PlanCopy(Dims to_strides, Dims from_strides,
                                          Dims shape, size_t element_size) {
  const auto element = static_cast<int64_t>(element_size);
  absl::InlinedVector<CopyLoop, 6> loops;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 0) return {};
    if (shape[dim] == 1) continue;
    CopyLoop loop{shape[dim], to_strides[dim] * element,
                  from_strides[dim] * element};
    // Two dimensions merge into one loop if the outer one's step is exactly the
    // length of the inner one.
    if (!loops.empty() && loops.back().to_step == loop.to_step * loop.count &&
        loops.back().from_step == loop.from_step * loop.count) {
      loop.count *= loops.back().count;
      loops.pop_back();
    }
    loops.push_back(loop);
  }
  if (loops.empty()) loops.push_back({1, element, element});
  return loops;
}

void CopyStrided(std::byte* to, Dims to_strides, const std::byte* from,
                 Dims from_strides, Dims shape, size_t element_size) {
  const auto loops = PlanCopy(to_strides, from_strides, shape, element_size);
  if (loops.empty()) return;
  CopyLoops(to, from, loops, static_cast<int64_t>(element_size));
}

void CopyToDense(std::byte* to, const Tensor& from) {
  CopyStrided(to, RowMajorStrides(from.shape()),
              static_cast<const std::byte*>(from.raw_data()), from.strides(),
              from.shape(), DTypeSize(from.dtype()));
}

}  // namespace tine::internal
