// The workers of all this process's pools, so that ReleaseIdleMemory can have
// them let go of the storages that they keep (kept_storages.h).

#ifndef TINE_LAUNCHER_POOL_INTERNAL_PARENT_ALL_WORKERS_H_
#define TINE_LAUNCHER_POOL_INTERNAL_PARENT_ALL_WORKERS_H_

namespace tine::internal {

class Worker;

// Both need the reactor's lock. Only the first allocates.
void RegisterWorker(Worker& worker);
void UnregisterWorker(Worker& worker);

}  // namespace tine::internal

#endif  // TINE_LAUNCHER_POOL_INTERNAL_PARENT_ALL_WORKERS_H_
