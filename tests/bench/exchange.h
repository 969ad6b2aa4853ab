// The exchange of 8-byte words that times tine, a bare socket and every peer,
// so that all send the same messages and make the same checks. A link is one
// end of a two-way connection, with `void Send(int64_t)` and
// `int64_t Receive()`.

#ifndef TINE_TESTS_BENCH_EXCHANGE_H_
#define TINE_TESTS_BENCH_EXCHANGE_H_

#include <cstdint>

#include "tine/tests/bench/job.h"

namespace tine::bench {

// How many messages may wait in each direction.
inline constexpr int kCapacity = 256;

// The values of `words_per_reply`.
inline constexpr int64_t kRoundTrip = 1;
inline constexpr int64_t kStream = 4096;

inline constexpr int64_t kLastWord = -1;

// The other process's part. It checks that the words count up from 1.
template <typename Link>
void Serve(Link&& link, int64_t words_per_reply) {
  int64_t count = 0;
  while (true) {
    for (int64_t i = 0; i < words_per_reply; ++i) {
      const int64_t word = link.Receive();
      if (word == kLastWord) return;
      Check(word == ++count, "the order of the words");
    }
    link.Send(count);
  }
}

// An iteration is one word. Start-up and the first words are off the clock.
template <typename Link>
void Exchange(benchmark::State& state, Link&& link, int64_t words_per_reply) {
  const Watchdog watchdog;
  int64_t count = 0;
  const auto send_until_reply = [&] {
    for (int64_t i = 0; i < words_per_reply; ++i) link.Send(++count);
    Check(link.Receive() == count, "the reply");
  };
  while (count < kCapacity) send_until_reply();
  while (state.KeepRunningBatch(words_per_reply)) send_until_reply();
  link.Send(kLastWord);
}

}  // namespace tine::bench

#endif  // TINE_TESTS_BENCH_EXCHANGE_H_
