// Raises this process's budgets for recycled buffers (see lease.h), on behalf
// of something that knows how many will keep coming and going: a pool or a
// loader.

#ifndef TINE_CORE_MEMORY_INTERNAL_ALLOWANCE_H_
#define TINE_CORE_MEMORY_INTERNAL_ALLOWANCE_H_

#include <cstddef>

#include "tine/core/os/internal/fork.h"

namespace tine::internal {

// A budget is the larger of its usual size and the sum of all allowances. One
// thread at a time may use an allowance.
class Allowance {
 public:
  // Each is for sending, and again for receiving.
  struct Amounts {
    size_t bytes = 0;
    size_t buffers = 0;
  };

  // Enough for the tasks that a map keeps in flight for a pool of this size.
  static Amounts ForWorkers(size_t workers);
  // The sum of this process's allowances. Thread-safe.
  static Amounts Total();

  Allowance() = default;
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance() { Set({}); }

  const Amounts& amounts() const { return amounts_; }
  // Frees the buffers that no longer fit, which is slow if they are many. Only
  // the first call that asks for something can throw.
  void Set(Amounts amounts);

 private:
  Amounts amounts_;
  Origin origin_;
};

}  // namespace tine::internal

#endif  // TINE_CORE_MEMORY_INTERNAL_ALLOWANCE_H_
