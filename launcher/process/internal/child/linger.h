// GPU memory that was shared by CUDA's legacy IPC is freed when the process
// that allocated it exits. So a child that has lent some lingers: it stays
// alive until the borrowers let go, while its parent treats it as having
// exited.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_LINGER_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_LINGER_H_

namespace tine::internal {

// Reports `exit_code` to the parent and waits for the borrowers, if there are
// any; otherwise returns at once. The lifeline still ends a lingering child if
// its parent dies.
void LingerForBorrowers(int exit_code);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_LINGER_H_
