// The exchange of exchange.h, over Boost.Interprocess and over ZeroMQ. Both
// block in the kernel while they wait.

#include <unistd.h>
#include <zmq.h>

#include <boost/interprocess/ipc/message_queue.hpp>
#include <cstddef>
#include <cstdint>
#include <string>

#include "tine/tests/bench/exchange.h"
#include "tine/tests/bench/forked_peer.h"
#include "tine/tests/bench/job.h"

namespace tine::bench {
namespace {

using boost::interprocess::message_queue;

std::string NewName() {
  static int count = 0;
  return "tine-bench-" + std::to_string(getpid()) + "-" +
         std::to_string(++count);
}

// Its name is removed at once, so that a run that fails leaves nothing behind.
struct UnnamedQueue : message_queue {
  explicit UnnamedQueue(const std::string& name = NewName())
      : message_queue(boost::interprocess::create_only, name.c_str(), kCapacity,
                      sizeof(int64_t)) {
    Check(remove(name.c_str()), "remove a queue's name");
  }
};

struct BoostLink {
  void Send(int64_t word) const { out.send(&word, sizeof word, 0); }
  int64_t Receive() const {
    int64_t word = 0;
    size_t size = 0;
    unsigned priority = 0;
    in.receive(&word, sizeof word, size, priority);
    Check(size == sizeof word, "receive");
    return word;
  }

  message_queue& out;
  message_queue& in;
};

void Boost(benchmark::State& state, int64_t words_per_reply) {
  UnnamedQueue there;
  UnnamedQueue back;
  const ForkedPeer peer(
      [&] { Serve(BoostLink{back, there}, words_per_reply); });
  Exchange(state, BoostLink{there, back}, words_per_reply);
}
TINE_JOB("boost/word_round_trip", Boost, kRoundTrip);
TINE_JOB("boost/word_stream", Boost, kStream);

// The high-water marks bound the queue at each end. The socket between the two
// holds more.
class ZeroMqLink {
 public:
  ZeroMqLink(int (*attach)(void*, const char*), const std::string& address) {
    for (const int option : {ZMQ_SNDHWM, ZMQ_RCVHWM}) {
      Check(zmq_setsockopt(socket_, option, &kCapacity, sizeof kCapacity) == 0,
            "zmq_setsockopt");
    }
    // The child may connect before the parent has bound.
    const int retry_ms = 1;
    Check(zmq_setsockopt(socket_, ZMQ_RECONNECT_IVL, &retry_ms,
                         sizeof retry_ms) == 0 &&
              attach(socket_, address.c_str()) == 0,
          "attach a socket");
  }
  ZeroMqLink(const ZeroMqLink&) = delete;
  ZeroMqLink& operator=(const ZeroMqLink&) = delete;
  ~ZeroMqLink() {
    zmq_close(socket_);
    zmq_ctx_term(context_);
  }

  void Send(int64_t word) const {
    Check(zmq_send(socket_, &word, sizeof word, 0) == sizeof word, "zmq_send");
  }
  int64_t Receive() const {
    int64_t word = 0;
    Check(zmq_recv(socket_, &word, sizeof word, 0) == sizeof word, "zmq_recv");
    return word;
  }

 private:
  void* context_ = zmq_ctx_new();
  void* socket_ = zmq_socket(context_, ZMQ_PAIR);
};

void ZeroMq(benchmark::State& state, int64_t words_per_reply) {
  // An abstract address, which leaves no file.
  const std::string address = "ipc://@" + NewName();
  const ForkedPeer peer(
      [&] { Serve(ZeroMqLink(&zmq_connect, address), words_per_reply); });
  Exchange(state, ZeroMqLink(&zmq_bind, address), words_per_reply);
}
TINE_JOB("zeromq/word_round_trip", ZeroMq, kRoundTrip);
TINE_JOB("zeromq/word_stream", ZeroMq, kStream);

}  // namespace
}  // namespace tine::bench

BENCHMARK_MAIN();
