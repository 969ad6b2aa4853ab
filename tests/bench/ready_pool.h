// A pool whose start-up is over, and the least task to give it.

#ifndef TINE_TESTS_BENCH_READY_POOL_H_
#define TINE_TESTS_BENCH_READY_POOL_H_

#include "tine/tests/bench/job.h"
#include "tine/tine.h"

namespace tine::bench {

inline int Identity(int value) { return value; }

inline Pool<> ReadyPool(int workers) {
  Pool<> pool =
      LaunchPool({StartMethod::kForkServer}, {.workers = workers}).value();
  Check(pool.WaitUntilReady().ok(), "start a pool");
  return pool;
}

}  // namespace tine::bench

#endif  // TINE_TESTS_BENCH_READY_POOL_H_
