#include "tine/tests/support/chaos.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gtest/gtest.h"
#include "tine/core/memory/idle_memory.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/support/support.h"

namespace tine::test {
namespace {

using Clock = std::chrono::steady_clock;

// The cells of ChildFaults::counts.
enum Cell : uint8_t { kFailures, kChildren };

struct ProcessState {
  char state = 'X';
  pid_t parent = 0;
  pid_t group = 0;
  bool is_server = false;

  bool alive() const { return state != 'X' && state != 'Z'; }
};

// With no streams, whose locks a fork on another thread could copy.
ProcessState StateOf(pid_t pid) {
  char text[256] = {};
  const int fd =
      open(absl::StrCat("/proc/", pid, "/stat").c_str(), O_RDONLY | O_CLOEXEC);
  const bool there = fd >= 0 && read(fd, text, sizeof text - 1) > 0;
  if (fd >= 0) close(fd);
  if (!there) return {};
  // "pid (name) state parent group ..."
  const std::string_view line = text;
  const size_t name_end = line.rfind(") ");
  const std::string_view name = line.substr(0, name_end);
  char* rest = text + name_end + 4;
  return {
      text[name_end + 2], static_cast<pid_t>(std::strtol(rest, &rest, 10)),
      static_cast<pid_t>(std::strtol(rest, nullptr, 10)),
      name.ends_with("(tine-forkserver") || name.ends_with("(tine-template")};
}

// The descendants of this process. One that has been seen stays a descendant
// when its parent is killed.
class Descendants {
 public:
  // Call it often enough that no pid can be given out again in between.
  const std::vector<pid_t>& Update() {
    std::vector<pid_t> listed;
    if (DIR* proc = opendir("/proc")) {
      while (const dirent* entry = readdir(proc)) {
        if (pid_t pid = 0; absl::SimpleAtoi(entry->d_name, &pid)) {
          listed.push_back(pid);
        }
      }
      closedir(proc);
    }
    std::ranges::sort(listed);
    std::erase_if(ours_, [&](pid_t pid) {
      return !std::ranges::binary_search(listed, pid);
    });
    std::vector<pid_t> added;
    std::ranges::set_difference(listed, listed_, std::back_inserter(added));
    for (const pid_t pid : added) {
      const pid_t parent = StateOf(pid).parent;
      if (parent == getpid() || std::ranges::count(ours_, parent) > 0) {
        ours_.push_back(pid);
      }
    }
    listed_ = std::move(listed);
    return ours_;
  }

 private:
  std::vector<pid_t> listed_;
  std::vector<pid_t> ours_;
};

class NoFaults final : public Chaos {
 public:
  bool done() override { return asked_.exchange(true); }
  const ChildFaults& child_faults() const override { return child_faults_; }
  bool Killed(pid_t /*pid*/) const override { return false; }

 private:
  std::atomic<bool> asked_ = false;
  ChildFaults child_faults_{Board::Make()};
};

class Injector final : public Chaos {
 public:
  Injector(const ChaosOptions& options, Descendants& descendants)
      : options_(options),
        descendants_(descendants),
        child_faults_{Board::Make(), options.allocations_per_child_failure,
                      options.seed},
        random_(options.seed),
        failing_(
            {.one_in =
                 std::max<int64_t>(options.allocations_per_parent_failure, 1),
             .most = options.allocations_per_parent_failure > 0 ? INT64_MAX : 0,
             .seed = options.seed}),
        thread_([this](const std::stop_token& stop) { Run(stop); }) {}

  bool done() override {
    last_asked_ = Clock::now();
    return done_;
  }
  const ChildFaults& child_faults() const override { return child_faults_; }
  bool Killed(pid_t pid) const override {
    const std::lock_guard lock(mutex_);
    return killed_.contains(pid);
  }

  void Finish() {
    thread_.request_stop();
    thread_.join();
    std::cout << Total() << " faults: " << kills_[0] << " kills and "
              << stops_[0] << " stops of children, " << kills_[1]
              << " kills and " << stops_[1] << " stops of servers, "
              << parent_failures_ << " failed allocations in the parent and "
              << child_faults_.counts[kFailures] << " in children\n";
  }

 private:
  int64_t Signals() const {
    return kills_[0] + kills_[1] + stops_[0] + stops_[1];
  }

  int64_t Total() const {
    return Signals() + parent_failures_ + child_faults_.counts[kFailures];
  }

  Clock::time_point Within(absl::Duration longest) {
    return Clock::now() +
           absl::ToChronoNanoseconds(longest *
                                     std::uniform_real_distribution()(random_));
  }

  void Run(const std::stop_token& stop) {
    const Shelter shelter;
    Clock::time_point next = Clock::now();
    while (!stop.stop_requested() &&
           (Total() < options_.faults || 3 * Signals() < options_.faults)) {
      std::this_thread::sleep_until(
          stopped_.empty() ? next : std::min(next, stopped_.begin()->first));
      ContinueThoseDue(Clock::now());
      if (Clock::now() < next) continue;
      SignalOne();
      parent_failures_ = FailedAllocations();
      next = Within(2 * options_.pause);
      if (absl::FromChrono(Clock::now() - last_asked_.load()) > kPatience) {
        std::fputs("The test hangs: it has stopped calling done()\n", stderr);
        std::abort();
      }
    }
    parent_failures_ = FailedAllocations();
    FailAllocationsFromNowOn({.most = 0});
    ContinueThoseDue(Clock::time_point::max());
    done_ = true;
  }

  void ContinueThoseDue(Clock::time_point now) {
    while (!stopped_.empty() && stopped_.begin()->first <= now) {
      kill(stopped_.extract(stopped_.begin()).mapped(), SIGCONT);
    }
  }

  void SignalOne() {
    std::vector<pid_t> pids = descendants_.Update();
    std::ranges::shuffle(pids, random_);
    const bool kills = options_.signals_per_kill > 0 &&
                       random_() % options_.signals_per_kill == 0;
    for (const pid_t pid : pids) {
      const ProcessState process = StateOf(pid);
      if (!process.alive() || (!kills && process.state == 'T')) continue;
      if (!kills) {
        if (kill(pid, SIGSTOP) != 0) continue;
        stopped_.emplace(Within(options_.longest_stop), pid);
        ++stops_[process.is_server ? 1 : 0];
        return;
      }
      // Seldom, or little else would have the time to happen.
      if (process.is_server &&
          (!options_.kills_servers || random_() % 8 != 0)) {
        continue;
      }
      const std::lock_guard lock(mutex_);
      if (kill(pid, SIGKILL) != 0) continue;
      killed_.insert(pid);
      ++kills_[process.is_server ? 1 : 0];
      return;
    }
  }

  const ChaosOptions options_;
  Descendants& descendants_;
  const ChildFaults child_faults_;
  std::mt19937_64 random_;
  // By when each is to be continued.
  std::multimap<Clock::time_point, pid_t> stopped_;
  // Of children, and of servers.
  std::array<int64_t, 2> kills_ = {};
  std::array<int64_t, 2> stops_ = {};
  int64_t parent_failures_ = 0;

  mutable std::mutex mutex_;
  std::set<pid_t> killed_;
  std::atomic<bool> done_ = false;
  std::atomic<Clock::time_point> last_asked_ = Clock::now();
  FailingAllocations failing_;
  std::jthread thread_;
};

// What this process holds, as text for a failure's message.
std::string Holdings(Descendants& descendants) {
  // The default forkserver counts as running, whether or not it was killed.
  EXPECT_OK(Launch({StartMethod::kForkServer}, [] {}).value().Join(kPatience));
  ReleaseIdleMemory();
  const std::vector<std::string> parts =
      absl::StrSplit(ReadFile("/proc/self/maps"), "/memfd:");
  // An orphan's zombie is for init to reap.
  const auto processes =
      std::ranges::count_if(descendants.Update(), [](pid_t pid) {
        const ProcessState process = StateOf(pid);
        // A forkserver may keep a child waiting, in its own group.
        if (process.group == process.parent &&
            StateOf(process.parent).is_server) {
          return false;
        }
        return process.alive() || process.parent == getpid();
      });
  return absl::StrCat(DescriptorCount(), " descriptors, ", parts.size() - 1,
                      " shared mappings, ", processes, " processes");
}

}  // namespace

void ChildFaults::Apply() const {
  static constinit pid_t applied_in = 0;
  static constinit int64_t counted = 0;
  if (one_in == 0) return;
  const Shelter shelter;
  if (std::exchange(applied_in, getpid()) != getpid()) {
    counted = 0;
    FailAllocationsFromNowOn(
        {.one_in = one_in,
         .seed = seed + (uint64_t{1} << 32) * ++counts[kChildren]});
  }
  const int64_t failed = FailedAllocations();
  counts[kFailures] +=
      static_cast<int32_t>(failed - std::exchange(counted, failed));
}

void RunWithChaos(const ChaosOptions& options,
                  absl::FunctionRef<void(Chaos&)> scenario) {
  ChaosOptions chosen = options;
  if (const char* faults = std::getenv("TINE_SOAK_FAULTS")) {
    ASSERT_TRUE(absl::SimpleAtoi(faults, &chosen.faults))
        << "TINE_SOAK_FAULTS must be a number, not " << faults;
  }
  {
    NoFaults none;
    scenario(none);
  }
  if (testing::Test::HasFailure()) return;
  Descendants descendants;
  const std::string before = Holdings(descendants);
  {
    Injector injector(chosen, descendants);
    scenario(injector);
    injector.Finish();
  }
  std::string after;
  EXPECT_TRUE(Eventually([&] {
    after = Holdings(descendants);
    return after == before;
  })) << "Before: "
      << before << "\nAfter:  " << after;
}

bool IsInjected(const absl::Status& error) {
  if (!absl::IsAborted(error)) return absl::IsResourceExhausted(error);
  const std::optional<Failure> crash = FailureOf(error);
  // A status is lost with the forkserver that would have reported it.
  return !crash || crash->signal == SIGKILL ||
         (crash->signal == 0 && crash->exit_code < 0);
}

}  // namespace tine::test
