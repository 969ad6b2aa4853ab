// The exchange of exchange.h, over a pair of tine's channels.

#include <cstdint>
#include <tuple>

#include "tine/tests/bench/exchange.h"
#include "tine/tests/bench/job.h"
#include "tine/tine.h"

namespace tine::bench {
namespace {

struct ChannelLink {
  void Send(int64_t word) const { Check(out.Send(word).ok(), "send"); }
  int64_t Receive() const { return in.Receive().value(); }

  Sender<int64_t> out;
  Receiver<int64_t> in;
  static constexpr auto kTineFields =
      std::tuple(&ChannelLink::out, &ChannelLink::in);
};

void ServeChannels(const ChannelLink& link, int64_t words_per_reply) {
  Serve(link, words_per_reply);
}

void Channels(benchmark::State& state, int64_t words_per_reply) {
  auto there = MakeChannel<int64_t>({.capacity = kCapacity}).value();
  auto back = MakeChannel<int64_t>({.capacity = kCapacity}).value();
  auto peer = Launch({StartMethod::kForkServer}, &ServeChannels,
                     ChannelLink{back.sender, there.receiver}, words_per_reply)
                  .value();
  back.sender.Close();
  there.receiver.Close();
  Exchange(state, ChannelLink{there.sender, back.receiver}, words_per_reply);
  Check(peer.Join(absl::Minutes(1)).ok(), "join the peer");
}
TINE_JOB("tine/word_round_trip", Channels, kRoundTrip);
TINE_JOB("tine/word_stream", Channels, kStream);

}  // namespace
}  // namespace tine::bench
