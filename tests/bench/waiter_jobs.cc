// What it costs that other processes and threads merely wait. Each job gives
// its figure in a counter, and its argument is the number of waiters.

#include <unistd.h>

#include <cstdint>
#include <ctime>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "tine/tests/bench/cpu_time.h"
#include "tine/tests/bench/job.h"
#include "tine/tests/bench/ready_pool.h"
#include "tine/tine.h"

namespace tine::bench {
namespace {

constexpr int kMessages = 400;
// Long enough for all that have begun to wait to be asleep.
constexpr absl::Duration kTimeToSettle = absl::Milliseconds(100);
// So that each message finds the peers waiting, and none shares a wake-up.
constexpr absl::Duration kPause = absl::Microseconds(500);

template <typename T>
std::vector<pid_t> PidsOf(Group<T>& group) {
  std::vector<pid_t> pids;
  for (const Process<T>& process : group.processes()) {
    pids.push_back(process.pid());
  }
  return pids;
}

// Counts all the CPU time of the peers, and that of `pass_message` here.
void TimeMessages(benchmark::State& state, const std::vector<pid_t>& peers,
                  absl::FunctionRef<void()> pass_message) {
  absl::SleepFor(kTimeToSettle);
  double used = -CpuMicroseconds(peers);
  for (auto _ : state) {
    used -= Microseconds(CLOCK_THREAD_CPUTIME_ID);
    pass_message();
    used += Microseconds(CLOCK_THREAD_CPUTIME_ID);
    absl::SleepFor(kPause);
  }
  used += CpuMicroseconds(peers);
  state.counters["cpu_us"] = used / static_cast<double>(state.iterations());
}

int64_t SumMessages(Rank, const Receiver<int64_t>& in, const Barrier& start) {
  Check(start.Wait().ok(), "start");
  int64_t sum = 0;
  for (auto& word : in.Messages()) sum += word.value();
  return sum;
}

void WaitingReceivers(benchmark::State& state) {
  const Watchdog watchdog;
  const auto peers = static_cast<int>(state.range());
  auto channel = MakeChannel<int64_t>().value();
  const Barrier start = MakeBarrier(peers + 1).value();
  auto group = LaunchGroup({StartMethod::kForkServer}, peers, &SumMessages,
                           channel.receiver, start)
                   .value();
  Check(start.Wait().ok(), "start");
  int64_t sent = 0;
  TimeMessages(state, PidsOf(group),
               [&] { Check(channel.sender.Send(++sent).ok(), "send"); });
  channel.sender.Close();
  int64_t total = 0;
  const std::vector<int64_t> sums = group.Join().value();
  for (const int64_t sum : sums) total += sum;
  Check(total == sent * (sent + 1) / 2, "the sum of the messages");
}
TINE_JOB("tine/waiting_receivers", WaitingReceivers)
    ->Arg(10)
    ->Arg(200)
    ->Iterations(kMessages);

// Each word tells its sender, and how many that one has sent before it.
void SendUntilClosed(Rank rank, const Sender<int64_t>& out,
                     const Barrier& start) {
  Check(start.Wait().ok(), "start");
  absl::Status status;
  for (int64_t word = rank.index; status.ok(); word += rank.size) {
    status = out.Send(word);
  }
  Check(absl::IsFailedPrecondition(status), "send");
}

void WaitingSenders(benchmark::State& state) {
  const Watchdog watchdog;
  const auto peers = static_cast<int>(state.range());
  auto channel = MakeChannel<int64_t>().value();
  const Barrier start = MakeBarrier(peers + 1).value();
  auto group = LaunchGroup({StartMethod::kForkServer}, peers, &SendUntilClosed,
                           channel.sender, start)
                   .value();
  channel.sender.Close();
  Check(start.Wait().ok(), "start");
  std::vector<int64_t> received(peers);
  TimeMessages(state, PidsOf(group), [&] {
    const int64_t word = channel.receiver.Receive().value();
    Check(word / peers == received[word % peers]++, "each sender's order");
  });
  channel.receiver.Close();
  Check(group.Join().ok(), "join the senders");
}
TINE_JOB("tine/waiting_senders", WaitingSenders)
    ->Arg(10)
    ->Arg(200)
    ->Iterations(kMessages);

// The idle threads wait for a task of another pool.
void IdleThreads(benchmark::State& state) {
  const Watchdog watchdog;
  Pool<> other = ReadyPool(1);
  Pool<> pool = ReadyPool(1);
  const Event finish = MakeEvent().value();
  auto slow = other.Submit([](const Event& e) { return e.Wait(); }, finish);
  std::vector<std::jthread> threads(state.range());
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { Check(slow.Get().ok(), "the slow task"); });
  }
  absl::SleepFor(kTimeToSettle);
  const std::vector<pid_t> pids = {getpid(), pool.worker_pids().front()};
  const double before = CpuMicroseconds(pids);
  int sent = 0;
  for (auto _ : state) {
    ++sent;
    Check(pool.Submit(&Identity, sent).Get().value() == sent, "round trip");
  }
  state.counters["cpu_us"] = (CpuMicroseconds(pids) - before) / sent;
  Check(finish.Set().ok(), "end the slow task");
}
TINE_JOB("tine/idle_threads", IdleThreads)->Arg(0)->Arg(63)->Iterations(2000);

absl::Status WaitTwice(Rank, const Barrier& barrier) {
  const absl::Status status = barrier.Wait();
  return status.ok() ? barrier.Wait() : status;
}

void IdleBarrier(benchmark::State& state) {
  const Watchdog watchdog;
  const auto peers = static_cast<int>(state.range());
  const Barrier barrier = MakeBarrier(peers + 1).value();
  auto group =
      LaunchGroup({StartMethod::kForkServer}, peers, &WaitTwice, barrier)
          .value();
  Check(barrier.Wait().ok(), "the first round");
  const std::vector<pid_t> pids = PidsOf(group);
  absl::SleepFor(5 * kTimeToSettle);
  const double start = Microseconds(CLOCK_MONOTONIC);
  const double before = CpuMicroseconds(pids);
  for (auto _ : state) absl::SleepFor(absl::Seconds(3));
  const double used = CpuMicroseconds(pids) - before;
  state.counters["cores"] = used / (Microseconds(CLOCK_MONOTONIC) - start);
  Check(barrier.Wait().ok() && group.Join().ok(), "the second round");
}
TINE_JOB("tine/idle_barrier", IdleBarrier)->Arg(1000)->Iterations(1);

}  // namespace
}  // namespace tine::bench
