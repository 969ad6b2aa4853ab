#include "tine/launcher/internal/trace/worker_trace.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

std::string NameOfTask(std::string_view name) {
  return QuoteForTrace(name.empty() ? "task" : name);
}

std::string_view OutcomeArgument(WorkerLog::Outcome outcome) {
  if (outcome == WorkerLog::Outcome::kOk) return R"("outcome":"ok")";
  if (outcome == WorkerLog::Outcome::kError) return R"("outcome":"error")";
  return R"("outcome":"unfinished")";
}

std::string ProcessArgument(pid_t pid) {
  return absl::StrCat(R"("process":)", pid);
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerTrace>> WorkerTrace::Create(
    PoolTrace& pool, int index, const Descriptor& log_file) {
  TINE_ASSIGN_OR_RETURN(WorkerLog log, WorkerLog::Open(log_file));
  return std::make_unique<WorkerTrace>(pool.timeline(), pool.TrackOf(index),
                                       std::move(log));
}

WorkerTrace::WorkerTrace(std::shared_ptr<Timeline> timeline, Track track,
                         WorkerLog log)
    : timeline_(std::move(timeline)), track_(track), log_(std::move(log)) {}

void WorkerTrace::OnSent(uint64_t sequence, size_t count, uint64_t id,
                         std::string_view name) {
  timeline_->Record(
      [&] { sent_.push_back({sequence, count, id, NameOfTask(name), false}); });
}

void WorkerTrace::OnBatchItemSent(uint64_t sequence, uint64_t id,
                                  std::string_view name) {
  timeline_->Record(
      [&] { sent_.push_back({sequence, 1, id, NameOfTask(name), true}); });
}

void WorkerTrace::Collect(pid_t pid) {
  timeline_->Record([&] { AddLogged(pid, /*worker_is_dead=*/false); });
}

void WorkerTrace::OnTimeout() {
  timeline_->Record(
      [&] { timeline_->AddInstant(track_, "worker", R"("timeout")", ""); });
}

void WorkerTrace::OnExit(pid_t pid, const absl::Status& crash,
                         std::optional<uint64_t> running) {
  timeline_->Record([&] {
    AddLogged(pid, /*worker_is_dead=*/true);
    // It may have died between claiming the task and logging that.
    if (running && *running >= next_sequence_) {
      AddTask({.sequence = *running, .start = TraceNow()});
    }
    std::string arguments = ProcessArgument(pid);
    if (!crash.ok()) {
      absl::StrAppend(&arguments, R"(,"cause":)",
                      QuoteForTrace(crash.message()));
    }
    timeline_->AddInstant(track_, "worker",
                          crash.ok() ? R"("exit")" : R"("crash")", arguments);
  });
}

void WorkerTrace::AddLogged(pid_t pid, bool worker_is_dead) {
  AddStartAndSetup(pid, worker_is_dead);
  if (stage_ != Stage::kReady) return;
  while (const auto entry = log_.Take(worker_is_dead)) AddTask(*entry);
  const SentBytes bytes = log_.sent();
  timeline_->CountBytes(bytes - std::exchange(bytes_, bytes));
}

void WorkerTrace::AddStartAndSetup(pid_t pid, bool worker_is_dead) {
  while (stage_ != Stage::kReady) {
    const bool starting = stage_ == Stage::kStarting;
    const TraceTime logged = starting ? log_.started() : log_.ready();
    if (logged == 0 && !worker_is_dead) return;
    stage_ = starting && logged != 0 ? Stage::kSettingUp : Stage::kReady;
    const TraceTime start = last_time_;
    timeline_->AddSpan(track_, "worker", starting ? R"("start")" : R"("setup")",
                       start, Advance(logged != 0 ? logged : TraceNow()),
                       ProcessArgument(pid));
  }
}

void WorkerTrace::AddTask(const WorkerLog::Entry& entry) {
  while (!sent_.empty() &&
         sent_.front().sequence + sent_.front().count <= entry.sequence) {
    sent_.pop_front();
  }
  if (sent_.empty() || sent_.front().sequence > entry.sequence) return;
  next_sequence_ = entry.sequence + 1;
  const TraceTime start = Advance(entry.start);
  const TraceTime end = Advance(entry.end);
  const std::string_view outcome = OutcomeArgument(entry.outcome);
  int64_t items = 1;
  if (sent_.front().in_batch) {
    items = std::ranges::count(sent_, entry.sequence, &Sent::sequence);
    timeline_->AddSpan(track_, "batch", R"("batch")", start, end,
                       absl::StrCat(R"("items":)", items, ",", outcome));
  }
  // The items of a batch have no times of their own, and get equal shares.
  for (int64_t item = 0; item < items; ++item) {
    const Sent& sent = sent_[item];
    timeline_->AddSpan(
        track_, "task", sent.name, start + (end - start) * item / items,
        start + (end - start) * (item + 1) / items,
        absl::StrCat(R"("id":)", sent.id + (entry.sequence - sent.sequence),
                     ",", outcome));
  }
}

TraceTime WorkerTrace::Advance(TraceTime time) {
  last_time_ = std::max(last_time_, std::min(time, TraceNow()));
  return last_time_;
}

}  // namespace tine::internal
