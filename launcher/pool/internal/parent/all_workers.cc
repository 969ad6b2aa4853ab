#include "tine/launcher/pool/internal/parent/all_workers.h"

#include <algorithm>
#include <set>

#include "tine/core/memory/internal/idle_hook.h"
#include "tine/core/os/internal/fork.h"
#include "tine/launcher/internal/reactor/reactor.h"
#include "tine/launcher/pool/internal/parent/worker.h"

namespace tine::internal {
namespace {

std::set<Worker*>& AllWorkers() { return PerProcess<std::set<Worker*>>(); }

void DropKeptStorages() {
  Reactor::Lock lock = Reactor::Acquire();
  const std::set<Worker*>& workers = AllWorkers();
  for (Worker* worker : workers) worker->DropKeptStorages();
  const auto latest = [&] {
    Deadline until;
    for (const Worker* worker : workers) {
      until = std::max(until, worker->dropping_until());
    }
    return until;
  };
  Reactor::Get().RunUntil(
      lock, [&] { return latest() <= Clock::now(); }, latest());
}

}  // namespace

void RegisterWorker(Worker& worker) {
  Reactor::AssertHeld();
  AllWorkers().insert(&worker);
  release_idle_hook = &DropKeptStorages;
}

void UnregisterWorker(Worker& worker) {
  Reactor::AssertHeld();
  AllWorkers().erase(&worker);
}

}  // namespace tine::internal
