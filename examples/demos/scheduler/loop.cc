#include "tine/examples/demos/scheduler/loop.h"

#include <poll.h>
#include <sched.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <fstream>
#include <list>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/tine.h"

namespace scheduler {
namespace {

// Unlike the time of day, it never jumps.
absl::Duration Now() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

// The number keeps apart the names that come out alike.
std::string LogName(size_t index, const Job& job) {
  std::string name = job.name.substr(0, 64);
  for (char& letter : name) {
    if (!absl::ascii_isalnum(letter) && letter != '-') letter = '_';
  }
  return absl::StrCat(index + 1, "-", name, ".log");
}

// Deals the CPUs that this process may use out to the slots.
std::vector<std::vector<int>> CpusOfSlots(size_t slots) {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  std::vector<std::vector<int>> shares(slots);
  for (size_t i = 0; !cpus.empty() && i < std::max(slots, cpus.size()); ++i) {
    shares[i % slots].push_back(cpus[i % cpus.size()]);
  }
  return shares;
}

// Jobs have process groups of their own, so Ctrl-C reaches only the scheduler.
absl::StatusOr<tine::Fd> WatchSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    // Under nohup, it is meant to be ignored.
    if (signal == SIGHUP && action.sa_handler == SIG_IGN) continue;
    sigaddset(&signals, signal);
  }
  // The jobs must outlive whatever reads the scheduler's output.
  sigset_t blocked = signals;
  sigaddset(&blocked, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  tine::Fd fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd.valid()) return absl::ErrnoToStatus(errno, "signalfd");
  return fd;
}

// The last of the bytes from `start` on.
std::string TailOf(const std::filesystem::path& log, std::streamoff start) {
  constexpr std::streamoff kMostBytes = 2000;
  std::ifstream file(log, std::ios::ate);
  file.seekg(
      std::max(start, static_cast<std::streamoff>(file.tellg()) - kMostBytes));
  std::string tail(kMostBytes, '\0');
  tail.resize(file.read(tail.data(), kMostBytes).gcount());
  return tail;
}

std::string DescribeExit(const tine::ExitInfo& exit) {
  if (exit.out_of_memory) return "killed for lack of memory";
  if (exit.signal == 0) return absl::StrCat("exit code ", exit.exit_code);
  return absl::StrCat("signal ", exit.signal, ": ", strsignal(exit.signal));
}

// Numbered things, each of which one job at a time may have.
class Slots {
 public:
  explicit Slots(size_t count) {
    for (size_t slot = 0; slot < count; ++slot) free_.insert(slot);
  }

  bool has(int count) const { return std::cmp_less_equal(count, free_.size()); }

  std::vector<size_t> Take(int count) {
    std::vector<size_t> taken(count);
    for (size_t& slot : taken) slot = free_.extract(free_.begin()).value();
    return taken;
  }
  void GiveBack(const std::vector<size_t>& slots) {
    free_.insert(slots.begin(), slots.end());
  }

 private:
  std::set<size_t> free_;
};

class Loop {
 public:
  Loop(const std::vector<Job>& jobs, const Settings& settings, tine::Fd signals)
      : jobs_(jobs),
        settings_(settings),
        signals_(std::move(signals)),
        cpus_of_slots_(CpusOfSlots(settings.cpu_slots)),
        cpus_(settings.cpu_slots),
        gpus_(settings.gpus.size()),
        report_{.results = std::vector<Result>(jobs.size())} {
    for (size_t job = 0; job < jobs.size(); ++job) waiting_.push_back(job);
  }

  Report Run() && {
    StartWhatFits();
    while (!running_.empty()) {
      WaitForNews();
      HandleSignals();
      StopWhatIsLate();
      StartWhatFits();
    }
    return std::move(report_);
  }

 private:
  struct Share {
    std::vector<size_t> cpus;
    std::vector<size_t> gpus;
  };

  struct Attempt {
    size_t job;
    Share share;
    tine::Process<void> process;
    absl::Duration started;
    absl::Duration deadline;
    // Where its output begins in the log.
    std::streamoff log_start;
    // Why it was asked to stop, if it was.
    std::optional<Outcome> stopped_as = std::nullopt;
  };

  // In the file's order, but a job that fits passes one that does not.
  void StartWhatFits() {
    auto next = waiting_.begin();
    while (next != waiting_.end() && cpus_.has(1) && report_.signal == 0) {
      const Job& job = jobs_[*next];
      if (!cpus_.has(job.cpus) || !gpus_.has(job.gpus)) {
        ++next;
        continue;
      }
      const absl::Status status = Start(*next);
      // Out of descriptors or processes, until a job ends.
      if (absl::IsResourceExhausted(status) && !running_.empty()) return;
      if (!status.ok()) {
        report_.results[*next].outcome = Outcome::kFailed;
        report_.results[*next].detail = status.message();
        settings_.on_news(job, report_.results[*next]);
      }
      next = waiting_.erase(next);
      HandleSignals();
    }
  }

  tine::ProcessOptions OptionsFor(const Job& job, const Share& share,
                                  const std::string& log, bool first) const {
    tine::ProcessOptions options{
        .environment = {job.environment.begin(), job.environment.end()},
        .directory = job.directory,
        .standard_input = tine::Stdio::Null(),
        .standard_output =
            first ? tine::Stdio::File(log) : tine::Stdio::Append(log),
        .standard_error = tine::Stdio::SameAsOutput(),
        .memory_limit =
            job.memory_limit != 0 ? job.memory_limit : settings_.memory_limit};
    options.environment.emplace("OMP_NUM_THREADS", absl::StrCat(job.cpus));
    for (const size_t slot : share.cpus) {
      const std::vector<int>& cpus = cpus_of_slots_[slot];
      options.cpus.insert(options.cpus.end(), cpus.begin(), cpus.end());
    }
    std::vector<std::string> gpus;
    gpus.reserve(share.gpus.size());
    for (const size_t slot : share.gpus) gpus.push_back(settings_.gpus[slot]);
    options.environment["CUDA_VISIBLE_DEVICES"] = absl::StrJoin(gpus, ",");
    return options;
  }

  absl::Status Start(size_t index) {
    const Job& job = jobs_[index];
    Result& result = report_.results[index];
    const std::filesystem::path log =
        settings_.log_folder / LogName(index, job);
    Share share{cpus_.Take(job.cpus), gpus_.Take(job.gpus)};
    const tine::Context context{
        .process = OptionsFor(job, share, log, result.attempts == 0)};
    const std::streamoff log_start =
        result.attempts == 0 ? 0
                             : static_cast<std::streamoff>(
                                   std::ifstream(log, std::ios::ate).tellg());
    result.tail.clear();
    absl::StatusOr<tine::Process<void>> process =
        tine::LaunchCommand(context, job.command);
    if (!process.ok()) {
      GiveBack(share);
      return process.status();
    }
    ++result.attempts;
    result.log = log;
    running_.push_back({index, std::move(share), *std::move(process), Now(),
                        Now() + job.timeout, log_start});
    return absl::OkStatus();
  }

  void GiveBack(const Share& share) {
    cpus_.GiveBack(share.cpus);
    gpus_.GiveBack(share.gpus);
  }

  void WaitForNews() {
    std::vector<pollfd> watched = {{signals_.get(), POLLIN, 0}};
    absl::Duration wait = absl::Hours(1);
    for (const Attempt& attempt : running_) {
      const int fd = attempt.process.PollableFd().value_or(-1);
      watched.push_back({fd, POLLIN, 0});
      wait = std::min(wait, attempt.deadline - Now());
      // There was no descriptor to spare, so it has to be asked.
      if (fd < 0) wait = std::min(wait, absl::Milliseconds(50));
    }
    const int64_t milliseconds = absl::ToInt64Milliseconds(wait) + 1;
    poll(watched.data(), watched.size(),
         static_cast<int>(std::max<int64_t>(milliseconds, 0)));

    auto attempt = running_.begin();
    for (size_t i = 1; i < watched.size(); ++i) {
      const bool has_news = watched[i].revents != 0 || watched[i].fd < 0;
      if (has_news && attempt->process.done()) {
        Finish(*attempt);
        attempt = running_.erase(attempt);
      } else {
        ++attempt;
      }
    }
  }

  void Finish(const Attempt& attempt) {
    GiveBack(attempt.share);
    const tine::ExitInfo exit = attempt.process.exit_info().value();
    const Job& job = jobs_[attempt.job];
    Result& result = report_.results[attempt.job];
    result.outcome = attempt.stopped_as.value_or(
        exit.exit_code == 0 ? Outcome::kOk : Outcome::kFailed);
    result.detail = result.outcome == Outcome::kOk ? "" : DescribeExit(exit);
    if (result.outcome == Outcome::kTimedOut) {
      result.detail = "ran past " + absl::FormatDuration(job.timeout);
    }
    if (result.outcome == Outcome::kFailed ||
        result.outcome == Outcome::kTimedOut) {
      result.tail = TailOf(result.log, attempt.log_start);
    }
    result.wall_time += Now() - attempt.started;
    result.cpu_time += exit.cpu_time;
    result.peak_memory_bytes =
        std::max(result.peak_memory_bytes, exit.peak_memory_bytes);
    settings_.on_news(job, result);
    if (result.outcome == Outcome::kOk) return;
    std::ofstream(result.log, std::ios::app)
        << "\n[scheduler] attempt " << result.attempts << ": " << result.detail
        << "\n";
    if (result.attempts <= job.retries) waiting_.push_back(attempt.job);
  }

  void Stop(Attempt& attempt, Outcome why) const {
    if (attempt.stopped_as || attempt.process.done()) return;
    attempt.stopped_as = why;
    attempt.deadline = absl::InfiniteDuration();
    if (!attempt.process.RequestStop(settings_.grace).ok()) {
      attempt.process.Signal(SIGKILL).IgnoreError();
    }
  }

  void StopWhatIsLate() {
    for (Attempt& attempt : running_) {
      if (Now() >= attempt.deadline) Stop(attempt, Outcome::kTimedOut);
    }
  }

  // A second signal ends the grace.
  void HandleSignals() {
    signalfd_siginfo signal{};
    while (read(signals_.get(), &signal, sizeof signal) > 0) {
      const bool again = report_.signal != 0;
      report_.signal = static_cast<int>(signal.ssi_signo);
      for (Attempt& attempt : running_) {
        Stop(attempt, Outcome::kStopped);
        if (again) attempt.process.Signal(SIGKILL).IgnoreError();
      }
    }
  }

  const std::vector<Job>& jobs_;
  const Settings& settings_;
  tine::Fd signals_;
  std::vector<std::vector<int>> cpus_of_slots_;
  Slots cpus_;
  Slots gpus_;
  std::list<size_t> waiting_;
  std::list<Attempt> running_;
  Report report_;
};

}  // namespace

absl::StatusOr<Report> RunJobs(const std::vector<Job>& jobs,
                               const Settings& settings) {
  std::error_code error;
  std::filesystem::create_directories(settings.log_folder, error);
  if (error) {
    return absl::ErrnoToStatus(
        error.value(),
        "Cannot make the folder for --logs, " + settings.log_folder.string());
  }
  TINE_ASSIGN_OR_RETURN(tine::Fd signals, WatchSignals());
  return Loop(jobs, settings, std::move(signals)).Run();
}

}  // namespace scheduler
