#include "tine/examples/jobs/batch_inference/gpus.h"

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/tine.h"

namespace batch_inference {
namespace {

// Where a keeper is to send its model.
using Request = tine::Sender<Model>;

absl::Status Keep(Model model, int gpu, const tine::Sender<bool>& ready,
                  const tine::Receiver<Request>& requests) {
  absl::StatusOr<tine::SruModel> moved = model.sru.To(tine::Device::Cuda(gpu));
  if (!moved.ok()) return moved.status();
  model.sru = *std::move(moved);
  if (absl::Status status = ready.Send(true); !status.ok()) return status;
  while (true) {
    const absl::StatusOr<Request> request = requests.Receive();
    if (!request.ok()) return request.status();
    // The worker that asked may have died since.
    request->Send(model).IgnoreError();
  }
}

// A worker's setup. `keepers` is by GPU.
absl::StatusOr<Model> Borrow(
    const std::vector<tine::Sender<Request>>& keepers) {
  const int gpu = tine::ThisWorker().gpu.value_or(0);
  absl::StatusOr<tine::Channel<Model>> reply = tine::MakeChannel<Model>();
  if (!reply.ok()) return reply.status();
  const absl::Status asked = keepers[gpu].Send(reply->sender);
  reply->sender.Close();
  absl::StatusOr<Model> model = reply->receiver.Receive();
  if (!absl::IsOutOfRange(model.status())) return model;
  return absl::AbortedError(absl::StrCat(
      "The process that holds the weights on cuda:", gpu, " did not send them",
      asked.ok() ? "" : ", for it has ended", ". Run the job again to resume"));
}

struct Keeper {
  tine::Process<void> process;
  tine::Receiver<bool> ready;
  tine::Sender<Request> requests;
};

absl::StatusOr<Keeper> LaunchKeeper(tine::Context context, const Model& model,
                                    int gpu) {
  absl::StatusOr<tine::Channel<bool>> ready = tine::MakeChannel<bool>();
  if (!ready.ok()) return ready.status();
  absl::StatusOr<tine::Channel<Request>> requests =
      tine::MakeChannel<Request>();
  if (!requests.ok()) return requests.status();
  context.process.uses_cuda = true;
  absl::StatusOr<tine::Process<void>> process = tine::Launch(
      context, &Keep, model, gpu, ready->sender, requests->receiver);
  if (!process.ok()) return process.status();
  return Keeper{*std::move(process), ready->receiver, requests->sender};
}

}  // namespace

absl::StatusOr<tine::BatchReport> RunOnGpus(const tine::Context& context,
                                            tine::BatchOptions options,
                                            const Model& model, int gpus) {
  std::vector<Keeper> keepers;
  for (int gpu = 0; gpu < gpus; ++gpu) {
    absl::StatusOr<Keeper> keeper = LaunchKeeper(context, model, gpu);
    if (!keeper.ok()) return keeper.status();
    keepers.push_back(*std::move(keeper));
    options.pool.gpus.push_back(gpu);
  }
  std::vector<tine::Sender<Request>> requests;
  for (Keeper& keeper : keepers) {
    if (const absl::Status ready = keeper.ready.Receive().status();
        !ready.ok()) {
      const absl::Status cause = keeper.process.Join();
      return cause.ok() ? ready : cause;
    }
    requests.push_back(keeper.requests);
  }
  return tine::RunBatchJob(context, options, &Predict, &Borrow, requests);
}

}  // namespace batch_inference
