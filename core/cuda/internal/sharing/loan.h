// The lending side of shared GPU memory.
//
// Each handle carries a lease (see core/memory/internal/lease.h) on an empty
// file that stands for the memory. A loan is "out" from its first export until
// the kernel has dropped every lease, and its memory stays allocated meanwhile.
// Everything here is thread-safe.

#ifndef TINE_CORE_CUDA_INTERNAL_SHARING_LOAN_H_
#define TINE_CORE_CUDA_INTERNAL_SHARING_LOAN_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "tine/core/cuda/internal/sharing/gpu_storage.h"

namespace tine::internal {

// GPU memory that this process allocated or wrapped, and can lend to others.
class Loan final : public GpuStorage,
                   public std::enable_shared_from_this<Loan> {
 public:
  Loan(RegionPtr region, size_t offset, size_t size, bool writable);
  ~Loan() override;

  absl::StatusOr<Handle> Export() const override;
  // Asks the kernel whether any process or unread message still holds a lease.
  bool IsOut() const;

 private:
  uint64_t id_;
  mutable std::atomic<bool> exported_{false};
};

// This process's loan with that id, if it is out; or null.
std::shared_ptr<const Loan> FindLoan(uint64_t id);

// Releases the loans on which no lease remains. Returns whether any loan is
// still out.
bool CollectLoans();

// Whether any loan that the last CollectLoans left out uses legacy IPC, and so
// would end with this process.
bool HasLegacyLoans();

}  // namespace tine::internal

#endif  // TINE_CORE_CUDA_INTERNAL_SHARING_LOAN_H_
