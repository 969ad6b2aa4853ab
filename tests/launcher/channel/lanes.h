// Messages that take a chosen lane of a channel, and a look at its insides.

#ifndef TINE_TESTS_LAUNCHER_CHANNEL_LANES_H_
#define TINE_TESTS_LAUNCHER_CHANNEL_LANES_H_

#include <cstdint>
#include <stdexcept>
#include <string>
#include <tuple>

#include "tine/launcher/channel/channel.h"
#include "tine/launcher/channel/internal/receiving.h"

namespace tine::test {

enum class Lane : uint8_t { kRing, kSocket };

struct Item {
  static Item For(Lane lane, int number) {
    return {number, std::string(lane == Lane::kRing ? 5 : 10'000,
                                static_cast<char>(number))};
  }

  // Gives the number, and throws if the item is torn.
  int Check() const {
    if (text == For(Lane::kRing, number).text ||
        text == For(Lane::kSocket, number).text) {
      return number;
    }
    throw std::runtime_error("A torn message");
  }

  int number = 0;
  std::string text;
  static constexpr auto kTineFields = std::tuple(&Item::number, &Item::text);
};

template <typename T>
internal::SharedState& SharedStateOf(const Channel<T>& channel) {
  return Codec<Receiver<T>>::TineGetState(channel.receiver).end->shared();
}

}  // namespace tine::test

#endif  // TINE_TESTS_LAUNCHER_CHANNEL_LANES_H_
