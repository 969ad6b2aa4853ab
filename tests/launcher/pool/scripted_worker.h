// A pool's worker with no process: a test moves it one step at a time. Every
// method needs the reactor's lock.

#ifndef TINE_TESTS_LAUNCHER_POOL_SCRIPTED_WORKER_H_
#define TINE_TESTS_LAUNCHER_POOL_SCRIPTED_WORKER_H_

#include <chrono>
#include <csignal>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tine/launcher/pool/internal/mailbox.h"
#include "tine/launcher/process/internal/parent/child.h"

namespace tine::internal {

// The result of a task is the body of its call. The worker never says that it
// is awake, so all its packets come through Send.
class ScriptedWorker final : public Child {
 public:
  // All that Start has made, oldest first.
  static inline std::vector<std::shared_ptr<ScriptedWorker>> started;

  // For WorkerPlan::start.
  static absl::StatusOr<std::shared_ptr<Child>> Start(
      const LaunchPlan& /*plan*/, const Message& call) {
    const DescriptorPtr file =
        call.attachments.at(0).handle.value().descriptors.at(0);
    return started.emplace_back(
        std::make_shared<ScriptedWorker>(Mailbox::Open(*file).value()));
  }

  explicit ScriptedWorker(Mailbox mailbox) : mailbox_(std::move(mailbox)) {}

  absl::Status Send(Packet packet) override {
    std::vector<Frame> frames;
    absl::Status status = ParsePacket(packet.bytes, packet.descriptors, frames);
    for (Frame& frame : frames) inbox_.push_back(std::move(frame));
    return status;
  }

  // A signal ends nothing by itself, so the worker can go on for a while, as a
  // real one may.
  absl::Status Signal(int signal) override {
    killed_ |= signal == SIGKILL;
    return absl::OkStatus();
  }

  bool killed() const { return killed_; }
  bool ready() const { return ready_; }
  size_t unread() const { return inbox_.size(); }
  // The body of the task that is running.
  const std::optional<std::string>& running() const { return running_; }

  void BecomeReady() {
    ready_ = true;
    outbox_.push_back({FrameType::kReady, 0, Message()});
  }

  // Starts the next task that the pool has not taken back, if there is one.
  // Exits if it is told to.
  void StartTask() {
    while (!running_ && !inbox_.empty()) {
      const Frame frame = std::move(inbox_.front());
      inbox_.pop_front();
      if (frame.type == FrameType::kNoMoreTasks) return Exit({.exit_code = 0});
      if (!mailbox_.Claim(frame.id)) continue;
      sequence_ = frame.id;
      running_ = frame.message.value().body;
    }
    if (!running_ && std::exchange(has_posted_, false)) {
      outbox_.push_back({FrameType::kResultsPosted, 0, Message()});
    }
  }

  // The result is posted in the mailbox if more tasks wait, and is otherwise on
  // its way until Deliver. A short `took` makes the pool send several at once.
  void FinishTask(std::chrono::nanoseconds took = std::chrono::seconds(1)) {
    const std::string body = std::exchange(running_, std::nullopt).value();
    mailbox_.MarkFinished(sequence_);
    mailbox_.NoteTaskTime(took);
    has_posted_ = !inbox_.empty() && mailbox_.Post({sequence_, false, body});
    if (has_posted_) return;
    outbox_.push_back(
        {FrameType::kTaskResult, sequence_, Message{.body = body}});
  }

  // Has the pool read all that the worker has sent.
  void Deliver() {
    for (Frame& frame : std::exchange(outbox_, {})) OnFrame(frame);
  }

  void Exit(const ExitInfo& exit = {.signal = SIGKILL}) {
    Deliver();
    Finish(exit);
  }

 private:
  Mailbox mailbox_;
  std::deque<Frame> inbox_;
  std::vector<Frame> outbox_;
  std::optional<std::string> running_;
  uint64_t sequence_ = 0;
  bool ready_ = false;
  bool killed_ = false;
  bool has_posted_ = false;
};

}  // namespace tine::internal

#endif  // TINE_TESTS_LAUNCHER_POOL_SCRIPTED_WORKER_H_
