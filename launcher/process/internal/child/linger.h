// GPU memory that was shared by legacy IPC ends with the process that has it.
// So a child that has lent some stays until it is back, and its parent treats
// it as having exited.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_LINGER_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_LINGER_H_

namespace tine::internal {

// Returns at once unless such memory is out. The lifeline still ends the child
// if its parent dies.
void LingerForBorrowers(int exit_code);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_LINGER_H_
