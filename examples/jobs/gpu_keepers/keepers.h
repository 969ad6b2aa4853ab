// One copy of a job's weights on each GPU, however many workers use it.
//
// Each GPU has a keeper: a process that holds the copy there, and hands it to
// any worker that asks. Were the job's own process to hold the copies, it could
// no longer fork workers that use CUDA; and a worker that was sent all of them
// would pay for a context on every GPU.
//
//   absl::StatusOr<Model> ToGpu(int gpu, Model on_cpu);
//   auto keepers = gpu_keepers::Launch<Model, &ToGpu>(context, gpus, model);
//   tine::RunBatchJob(context, options, &Predict, &gpu_keepers::Borrow<Model>,
//                     keepers->addresses);

#ifndef TINE_EXAMPLES_JOBS_GPU_KEEPERS_KEEPERS_H_
#define TINE_EXAMPLES_JOBS_GPU_KEEPERS_KEEPERS_H_

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tine/tine.h"

namespace gpu_keepers {

// Where a keeper is to send the weights.
template <typename Weights>
using Request = tine::Sender<Weights>;

// By GPU.
template <typename Weights>
using Addresses = std::vector<tine::Sender<Request<Weights>>>;

// The keepers end when this is destroyed.
template <typename Weights>
struct Keepers {
  std::vector<tine::Process<void>> processes;
  Addresses<Weights> addresses;
};

// A keeper's main function.
template <typename Weights, auto kLoad, typename... Arguments>
absl::Status Keep(int gpu, const tine::Sender<bool>& ready,
                  const tine::Receiver<Request<Weights>>& requests,
                  Arguments... arguments) {
  TINE_ASSIGN_OR_RETURN(const Weights weights,
                        kLoad(gpu, std::move(arguments)...));
  TINE_RETURN_IF_ERROR(ready.Send(true));
  while (true) {
    TINE_ASSIGN_OR_RETURN(const Request<Weights> request, requests.Receive());
    // The worker that asked may have died since.
    request.Send(weights).IgnoreError();
  }
}

// Starts a keeper on each of the first `gpus` GPUs, and blocks until each has
// made its copy with `kLoad(gpu, arguments...)`.
template <typename Weights, auto kLoad, typename... Arguments>
absl::StatusOr<Keepers<Weights>> Launch(tine::Context context, int gpus,
                                        const Arguments&... arguments) {
  context.process.uses_cuda = true;
  Keepers<Weights> keepers;
  std::vector<tine::Receiver<bool>> loaded;
  for (int gpu = 0; gpu < gpus; ++gpu) {
    TINE_ASSIGN_OR_RETURN(const auto ready, tine::MakeChannel<bool>());
    TINE_ASSIGN_OR_RETURN(const auto requests,
                          tine::MakeChannel<Request<Weights>>());
    TINE_ASSIGN_OR_RETURN(
        tine::Process<void> process,
        tine::Launch(context, &Keep<Weights, kLoad, Arguments...>, gpu,
                     ready.sender, requests.receiver, arguments...));
    keepers.processes.push_back(std::move(process));
    keepers.addresses.push_back(requests.sender);
    loaded.push_back(ready.receiver);
  }
  for (size_t gpu = 0; gpu < loaded.size(); ++gpu) {
    if (const absl::Status ready = loaded[gpu].Receive().status();
        !ready.ok()) {
      const absl::Status cause = keepers.processes[gpu].Join();
      return cause.ok() ? ready : cause;
    }
  }
  return keepers;
}

// In a pool's worker: the copy on its GPU.
template <typename Weights>
absl::StatusOr<Weights> Borrow(const Addresses<Weights>& addresses) {
  const int gpu = tine::ThisWorker().gpu.value_or(0);
  TINE_ASSIGN_OR_RETURN(tine::Channel<Weights> reply,
                        tine::MakeChannel<Weights>());
  const absl::Status asked = addresses[gpu].Send(reply.sender);
  reply.sender.Close();
  absl::StatusOr<Weights> weights = reply.receiver.Receive();
  if (!absl::IsOutOfRange(weights.status())) return weights;
  return absl::AbortedError(absl::StrCat(
      "The process that holds the weights on cuda:", gpu, " did not send them",
      asked.ok() ? "" : ", for it has ended", ". Run the job again to resume"));
}

// How many keepers a pool needs. It needs none unless some GPU has several
// workers: a keeper costs a context there, which is larger than many models.
inline int CountFor(const tine::PoolOptions& pool) {
  const int gpus = static_cast<int>(pool.gpus.size());
  return pool.workers > gpus ? gpus : 0;
}

}  // namespace gpu_keepers

#endif  // TINE_EXAMPLES_JOBS_GPU_KEEPERS_KEEPERS_H_
