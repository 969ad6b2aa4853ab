// A child runs the atexit handlers and static destructors that it registered
// itself, and none that were pending when it began: those are the parent's.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_EXIT_HANDLERS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_EXIT_HANDLERS_H_

namespace tine::internal {

// Registers handlers that end the process. Handlers run latest first, so exit()
// then never reaches the earlier ones. False if there is no memory for that.
bool FenceOffExitHandlers();

// For a child whose function has returned. Unlike exit(), it does not destroy
// the thread_local objects, some of which a forked child has from its parent.
[[noreturn]] void RunOwnExitHandlersAndExit(int code);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_CHILD_EXIT_HANDLERS_H_
