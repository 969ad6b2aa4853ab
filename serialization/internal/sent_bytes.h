// Counts the bytes that this process copies into messages, against those that
// it sends with no copy. A trace shows them.

#ifndef TINE_SERIALIZATION_INTERNAL_SENT_BYTES_H_
#define TINE_SERIALIZATION_INTERNAL_SENT_BYTES_H_

#include <cstdint>

namespace tine::internal {

struct SentBytes {
  uint64_t copied = 0;
  uint64_t shared = 0;

  friend bool operator==(SentBytes, SentBytes) = default;
  friend SentBytes operator+(SentBytes a, SentBytes b) {
    return {a.copied + b.copied, a.shared + b.shared};
  }
  friend SentBytes operator-(SentBytes a, SentBytes b) {
    return {a.copied - b.copied, a.shared - b.shared};
  }
};

// Until this is called, CountSentBytes does nothing.
void StartCountingSentBytes();
void CountSentBytes(SentBytes more);
// A forked child's count goes on from its parent's.
SentBytes CountedSentBytes();

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_SENT_BYTES_H_
