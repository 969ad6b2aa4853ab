// Whatever a peer has written over a ring, reading it ends, stays inside it,
// gives only records that were written, and leaves it fit for use.
//
// An input is a series of edits, each of four bytes: what to do, a place of two
// bytes, and a value.

#include <memory>
#include <string>
#include <vector>

#include "tine/launcher/internal/transport/ring.h"
#include "tine/tests/fuzz/fuzz_target.h"

namespace tine::fuzz {
namespace {

using internal::Ring;

enum Edit : uint8_t { kWrite, kTake, kSetCursorByte, kSetAnyByte, kEdits };

// A record's label says what its body must be.
std::string BodyOf(uint64_t label) {
  return std::string(label % (Ring::kLargestBody + 1),
                     static_cast<char>(label >> 16));
}

Ring::Taken Take(Ring& ring) {
  Ring::Record record;
  const Ring::Taken taken = ring.Take(record);
  Require(taken != Ring::Taken::kYes || record.body() == BodyOf(record.label));
  return taken;
}

void Drain(Ring& ring) {
  for (size_t count = 0; Take(ring) != Ring::Taken::kEmpty; ++count) {
    Require(count < sizeof ring);
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  const auto edit = [](Edit what, int place, int value) {
    return std::string{static_cast<char>(what), static_cast<char>(place),
                       static_cast<char>(place >> 8), static_cast<char>(value)};
  };
  const std::string traffic = edit(kWrite, 9, 1) + edit(kWrite, 8000, 2) +
                              edit(kTake, 0, 0) + edit(kWrite, 0, 3);
  std::vector<std::string> seeds = {traffic + traffic + traffic + traffic};
  for (const int place : {0, 2, 7, 64, 128, 130, 136}) {
    seeds.push_back(traffic + edit(kSetCursorByte, place, 0x7f) + traffic);
    seeds.push_back(traffic + edit(kSetAnyByte, 288 + place, 0) + traffic);
  }
  return seeds;
}

}  // namespace tine::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tine::fuzz;  // NOLINT(google-build-using-namespace)
  const auto ring = std::make_unique<Ring>();
  auto* bytes = reinterpret_cast<uint8_t*>(ring.get());
  for (; size >= 4; data += 4, size -= 4) {
    const size_t place = data[1] + 256U * data[2];
    const uint64_t label = place + (uint64_t{data[3]} << 16);
    const auto edit = static_cast<Edit>(data[0] % kEdits);
    if (edit == kWrite) ring->Write(label, BodyOf(label), 100);
    if (edit == kTake) Take(*ring);
    if (edit == kSetCursorByte) bytes[place % 192] = data[3];
    if (edit == kSetAnyByte) bytes[place % sizeof(Ring)] = data[3];
  }
  Drain(*ring);
  Require(ring->size() == 0);
  ring->ReopenIf([] { return true; });
  Require(ring->Write(5, BodyOf(5), 100) == Ring::Written::kYes);
  Require(Take(*ring) == Ring::Taken::kYes);
  return 0;
}
