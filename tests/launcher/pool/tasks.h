// Tasks that the pool's tests share, and a way to steer them while they run.

#ifndef TINE_TESTS_LAUNCHER_POOL_TASKS_H_
#define TINE_TESTS_LAUNCHER_POOL_TASKS_H_

#include <unistd.h>

#include <csignal>

#include "tine/tests/support/board.h"  // IWYU pragma: export
#include "tine/tests/support/support.h"
#include "tine/tine.h"

namespace tine {

using test::Board;

inline int Square(int x) { return x * x; }

inline pid_t Pid() { return getpid(); }

inline void Die() { raise(SIGKILL); }

// Writes its pid to `cell`, and never ends.
inline void Stick(const Board& board, int cell) {
  board[cell] = getpid();
  test::Hang();
}

// Counts itself in cell 0, and waits for cell 1.
inline WorkerInfo Hold(const Board& board) {
  ++board[0];
  board.Await(1);
  return ThisWorker();
}

inline int HoldAndGiveIndex(const Board& board) { return Hold(board).index; }

inline Failure::Kind KindOf(const absl::Status& status) {
  return FailureOf(status).value().kind;
}

}  // namespace tine

#endif  // TINE_TESTS_LAUNCHER_POOL_TASKS_H_
