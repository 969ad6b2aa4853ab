// The exchange of exchange.h, over iceoryx: with receivers that poll, and with
// receivers that block on a wait set. Its daemon must be running, as
// messages.py sees to.

#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "iceoryx_hoofs/log/logmanager.hpp"
#include "iceoryx_posh/popo/publisher.hpp"
#include "iceoryx_posh/popo/subscriber.hpp"
#include "iceoryx_posh/popo/wait_set.hpp"
#include "iceoryx_posh/runtime/posh_runtime.hpp"
#include "tine/tests/bench/exchange.h"
#include "tine/tests/bench/forked_peer.h"
#include "tine/tests/bench/job.h"

namespace tine::bench {
namespace {

iox::capro::ServiceDescription Topic(const std::string& run,
                                     const std::string& direction) {
  using iox::cxx::TruncateToCapacity;
  return {
      "tine-bench", {TruncateToCapacity, run}, {TruncateToCapacity, direction}};
}

// Like the other links, it makes a sender wait for room, and drops nothing.
class IceoryxLink {
 public:
  IceoryxLink(const std::string& run, const std::string& out,
              const std::string& in, bool blocks)
      : out_(Topic(run, out),
             {.subscriberTooSlowPolicy =
                  iox::popo::ConsumerTooSlowPolicy::WAIT_FOR_CONSUMER}),
        in_(Topic(run, in),
            {.queueCapacity = kCapacity,
             .queueFullPolicy = iox::popo::QueueFullPolicy::BLOCK_PRODUCER}) {
    if (blocks) {
      Check(!wait_set_.emplace()
                 .attachState(in_, iox::popo::SubscriberState::HAS_DATA)
                 .has_error(),
            "attach a subscriber");
    }
    const Watchdog watchdog;
    while (!out_.hasSubscribers()) usleep(100);
  }

  void Send(int64_t word) {
    Check(!out_.publishCopyOf(word).has_error(), "publish");
  }
  int64_t Receive() {
    while (true) {
      if (auto sample = in_.take(); !sample.has_error()) return *sample.value();
      if (wait_set_) wait_set_->wait();
    }
  }

 private:
  iox::popo::Publisher<int64_t> out_;
  iox::popo::Subscriber<int64_t> in_;
  std::optional<iox::popo::WaitSet<>> wait_set_;
};

// The child executes this program again, since the runtime does not survive a
// fork.
void Iceoryx(benchmark::State& state, int64_t words_per_reply, bool blocks) {
  static int count = 0;
  const std::string run =
      std::to_string(getpid()) + "-" + std::to_string(++count);
  const std::string words = std::to_string(words_per_reply);
  std::optional<IceoryxLink> link;
  const ForkedPeer peer([&] {
    execl("/proc/self/exe", "iceoryx_peer", "--serve", run.c_str(),
          words.c_str(), blocks ? "block" : "poll", nullptr);
    Check(false, "exec");
  });
  Exchange(state, link.emplace(run, "there", "back", blocks), words_per_reply);
}
TINE_JOB("iceoryx_polling/word_round_trip", Iceoryx, kRoundTrip, false);
TINE_JOB("iceoryx_polling/word_stream", Iceoryx, kStream, false);
TINE_JOB("iceoryx_blocking/word_round_trip", Iceoryx, kRoundTrip, true);
TINE_JOB("iceoryx_blocking/word_stream", Iceoryx, kStream, true);

}  // namespace
}  // namespace tine::bench

int main(int argc, char** argv) {
  iox::log::LogManager::GetLogManager().SetDefaultLogLevel(
      iox::log::LogLevel::kError, iox::log::LogLevelOutput::kHideLogLevel);
  iox::runtime::PoshRuntime::initRuntime(
      {iox::cxx::TruncateToCapacity, "tine-bench-" + std::to_string(getpid())});
  if (argc == 5 && std::string_view(argv[1]) == "--serve") {
    const bool blocks = std::string_view(argv[4]) == "block";
    tine::bench::Serve(
        tine::bench::IceoryxLink(argv[2], "back", "there", blocks),
        std::stoll(argv[3]));
    return 0;
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
