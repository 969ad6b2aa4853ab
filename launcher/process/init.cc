#include "tine/launcher/process/init.h"

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/process/internal/child/child_main.h"
#include "tine/launcher/process/internal/parent/fork_server_client.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"

namespace tine {

void Init(int argc, char** argv, InitOptions options) {
  if (internal::StartupArguments() != nullptr) return;
  // A spawned child must never return. A parent's launches then say that they
  // need Init.
  internal::CatchOutOfMemory([&] {
    internal::RecordStartupState(argc, argv);
  }).IgnoreError();
  internal::RunIfSpawned();
  if (!options.start_forkserver) return;
  // The first launch that needs it tries again, and can report the error.
  internal::CatchOutOfMemory([] {
    const internal::Reactor::Lock lock = internal::Reactor::Acquire();
    return internal::ForkServerClient::Default().status();
  }).IgnoreError();
}

}  // namespace tine
