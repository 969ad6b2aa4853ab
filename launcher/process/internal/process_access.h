// Access to a ProcessHandle's private members, for launching and for groups.

#ifndef TINE_LAUNCHER_PROCESS_INTERNAL_PROCESS_ACCESS_H_
#define TINE_LAUNCHER_PROCESS_INTERNAL_PROCESS_ACCESS_H_

#include <memory>
#include <string>
#include <utility>

#include "tine/launcher/process/internal/parent/child.h"
#include "tine/launcher/process/process.h"

namespace tine::internal {

struct ProcessAccess {
  static ProcessHandle Make(std::shared_ptr<Child> child,
                            std::string command = "") {
    ProcessHandle handle;
    handle.pid_ = child->pid();
    handle.child_ = Owned<Child>(std::move(child));
    handle.command_ = std::move(command);
    return handle;
  }
  static const Owned<Child>& child(const ProcessHandle& handle) {
    return handle.child_;
  }
};

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_PROCESS_INTERNAL_PROCESS_ACCESS_H_
