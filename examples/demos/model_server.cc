// A small model server. Many threads each submit one request at a time, the
// pool gathers them into batches for one model, and a request that crashes the
// model fails alone.

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstddef>
#include <iostream>
#include <thread>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tine/tine.h"

namespace {

constexpr int kClients = 32;
constexpr int kRequestsEach = 20;
constexpr int kPoisonedRequest = 333;

struct Model {
  int scale;
};

struct Answer {
  int value = 0;
  size_t batch_size = 0;
  static constexpr auto kTineFields =
      std::tuple(&Answer::value, &Answer::batch_size);
};

Model Load(int scale) { return {scale}; }

// Like a model on a GPU, it takes as long for a batch as for one request.
std::vector<Answer> Predict(const Model& model,
                            const std::vector<int>& requests) {
  absl::SleepFor(absl::Milliseconds(5));
  std::vector<Answer> answers;
  for (const int request : requests) {
    if (request == kPoisonedRequest) raise(SIGKILL);
    answers.push_back({request * model.scale, requests.size()});
  }
  return answers;
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  auto pool = tine::LaunchPool(tine::Context(), {.workers = 1}, &Load, 3);
  if (!pool.ok()) {
    std::cerr << pool.status() << "\n";
    return 1;
  }
  const auto predict = pool->Batched(
      &Predict, {.max_batch = 16, .max_wait = absl::Milliseconds(2)});

  std::atomic<int> right = 0;
  std::atomic<size_t> batch_sizes = 0;
  const auto serve = [&](int client) {
    for (int i = 0; i < kRequestsEach; ++i) {
      const int request = client * kRequestsEach + i;
      const absl::StatusOr<Answer> answer = predict.Submit(request).Get();
      if (!answer.ok()) {
        std::cout << absl::StrCat("Request ", request,
                                  " failed: ", answer.status().message(), "\n");
      } else if (answer->value == 3 * request) {
        ++right;
        batch_sizes += answer->batch_size;
      }
    }
  };
  std::vector<std::thread> clients;
  clients.reserve(kClients);
  for (int client = 0; client < kClients; ++client) {
    clients.emplace_back(serve, client);
  }
  for (std::thread& client : clients) client.join();

  constexpr int kRequests = kClients * kRequestsEach;
  std::cout << right << " of " << kRequests
            << " requests answered, in batches of about "
            << batch_sizes / std::max<int>(right, 1) << ". The model crashed "
            << pool->counters().workers_crashed << " times.\n";
  return right == kRequests - 1 ? 0 : 1;
}
