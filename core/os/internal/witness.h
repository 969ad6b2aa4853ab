// Notices that the program has closed tine's descriptors, as a daemon closes
// all that it finds. The program's next files take the same numbers, and tine
// must not write to those or close them.
//
// One descriptor, the witness, stands for all. Once its number is free or names
// another file, every Descriptor of that time is lost: its get() gives -1, and
// it closes nothing. Making a Descriptor, destroying one and forking all check.

#ifndef TINE_CORE_OS_INTERNAL_WITNESS_H_
#define TINE_CORE_OS_INTERNAL_WITNESS_H_

#include "tine/core/os/internal/descriptor.h"

namespace tine::internal {

// Makes `descriptor` the witness while it lives. It must be a pipe or a socket,
// since all epoll instances, eventfds and the like share one inode.
void SetWitness(const Descriptor& descriptor);

// Call this before using a descriptor that has been held since the program's
// own code last ran. It costs one system call.
void CheckWitness();

}  // namespace tine::internal

#endif  // TINE_CORE_OS_INTERNAL_WITNESS_H_
