#include "tine/launcher/process/init.h"

#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/process/internal/child/child_main.h"
#include "tine/launcher/process/internal/parent/fork_server_client.h"
#include "tine/launcher/process/internal/surroundings/startup_state.h"

namespace tine {

void Init(int argc, char** argv, InitOptions options) {
  if (internal::StartupArguments() != nullptr) return;
  internal::RecordStartupState(argc, argv);
  internal::RunIfSpawned();
  if (!options.start_forkserver) return;
  const internal::Reactor::Lock lock = internal::Reactor::Acquire();
  // The first launch that needs it tries again, and can report the error.
  internal::ForkServerClient::Default().IgnoreError();
}

}  // namespace tine
