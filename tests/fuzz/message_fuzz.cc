// Whatever the decoder accepts, from stored bytes or from a packet, must be
// safe to read and must survive writing and reading again.
//
// An input's first byte is 0 for stored bytes. Otherwise the rest is a packet,
// and each bit of the first byte attaches one kind of descriptor to it.

#include <fcntl.h>

#include <map>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include "tine/core/tensor/internal/access.h"
#include "tine/launcher/internal/transport/packet.h"
#include "tine/serialization/adapters/capnp.h"
#include "tine/serialization/internal/flat_coder.h"
#include "tine/serialization/internal/typed_message.h"
#include "tine/serialization/serialize.h"
#include "tine/serialization/share.h"
#include "tine/tests/fuzz/fuzz_target.h"
#include "tine/tests/serialization/job.capnp.h"
#include "tine/tests/serialization/samples.h"

namespace tine::fuzz {
namespace {

using internal::DescriptorPtr;
using internal::Packet;
using test::Iota;
using Job = CapnpMessage<test::Job>;

struct Item {
  std::vector<Tensor> tensors;
  Fd file;
  static constexpr auto kTineFields = std::tuple(&Item::tensors, &Item::file);
};

// Has a flat body.
struct Plain {
  std::map<std::string, std::optional<double>> table;
  std::variant<bool, int8_t, std::vector<uint32_t>> choice;
  std::vector<Plain> children;
  static constexpr auto kTineFields =
      std::tuple(&Plain::table, &Plain::choice, &Plain::children);
};

constexpr int kSpillBit = 1;
constexpr int kFirstTensorBit = 2;
constexpr int kFileBit = 32;
constexpr int kNoDescriptor = 128;

// Bits 2, 4, 8 and 16.
const std::vector<Tensor>& Attachable() {
  static const auto* tensors = new std::vector{
      Iota({2, 3}, {.shared = true}), Iota({3, 7000}, {.shared = true}),
      Freeze(Iota({2, 3})).value(), Iota({3, 7000}, {.recycled = true})};
  return *tensors;
}

Packet ToPacket(const Item& item, size_t inline_limit) {
  return Packet::Make(internal::FrameType::kItem, 1,
                      internal::ToMessage(item).value(), inline_limit)
      .value();
}

// Its message is in a buffer, which is bit 1.
const Packet& Spilled() {
  static const auto* packet =
      new Packet(ToPacket({{Attachable()[0], Iota({5})}, Fd()}, 0));
  return *packet;
}

std::vector<DescriptorPtr> Descriptors(uint8_t bits) {
  std::vector<DescriptorPtr> all = {Spilled().descriptors[0]};
  for (const Tensor& tensor : Attachable()) {
    all.push_back(
        internal::TensorAccess::storage(tensor)->Export()->descriptors[0]);
  }
  static const auto* pipe =
      new DescriptorPtr(internal::Descriptor::MakePipe().value()[0]);
  all.push_back(*pipe);
  std::vector<DescriptorPtr> chosen;
  for (size_t i = 0; i < all.size(); ++i) {
    if ((bits >> i & 1) == 0) continue;
    chosen.push_back(
        internal::Descriptor::Duplicate(internal::OnFork::kClose, all[i]->get())
            .value());
  }
  return chosen;
}

template <typename T>
void TryStored(std::string_view bytes) {
  const absl::StatusOr<T> value = Deserialize<T>(bytes);
  if (!value.ok()) return;
  // Overlapping strides can show more elements than may be stored.
  const absl::StatusOr<std::string> again = Serialize(*value);
  if (absl::IsResourceExhausted(again.status())) return;
  Require(Serialize(Deserialize<T>(again.value()).value()).value() == *again);
}

// ASan does not watch mappings, so the corners are checked here.
void CheckInsideItsMemory(const Tensor& tensor) {
  if (tensor.size() == 0) return;
  const auto width = static_cast<int64_t>(DTypeSize(tensor.dtype()));
  int64_t low = internal::TensorAccess::offset(tensor);
  int64_t high = low + width;
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    const int64_t reach = (tensor.shape()[dim] - 1) * tensor.strides()[dim];
    (reach < 0 ? low : high) += reach * width;
  }
  const internal::Storage& memory = *internal::TensorAccess::storage(tensor);
  Require(low >= 0 && static_cast<size_t>(high) <= memory.size());
  const volatile std::byte* bytes = memory.data();
  [[maybe_unused]] const std::byte touched = bytes[low] ^ bytes[high - 1];
}

void TryPacket(uint8_t bits, std::string_view bytes) {
  std::vector<internal::Frame> frames;
  internal::ParsePacket(bytes, Descriptors(bits), frames).IgnoreError();
  for (const internal::Frame& frame : frames) {
    if (const auto plain = internal::FromMessage<Plain>(frame.message);
        plain.ok()) {
      const auto again =
          internal::FromMessage<Plain>(internal::ToMessage(*plain));
      Require(Serialize(again.value()).value() == Serialize(*plain).value());
    }
    const absl::StatusOr<Item> item =
        internal::FromMessage<Item>(frame.message);
    if (!item.ok()) continue;
    for (const Tensor& tensor : item->tensors) {
      CheckInsideItsMemory(tensor);
      if (tensor.size() > 1000) continue;
      Require(test::SameTensor(
          Deserialize<Tensor>(Serialize(tensor).value()).value(), tensor));
    }
  }
}

template <typename T>
std::string StoredSeed(const T& value) {
  return '\0' + Serialize(value).value();
}

std::string PacketSeed(int bits, const Item& item) {
  std::string bytes = ToPacket(item, internal::kMaxPacketBytes).bytes;
  // A seed that is refused would hide all that lies behind that check.
  std::vector<internal::Frame> frames;
  Require(internal::ParsePacket(bytes, Descriptors(bits), frames).ok() &&
          internal::FromMessage<Item>(frames[0].message).ok());
  return static_cast<char>(bits) + bytes;
}

}  // namespace

std::vector<std::string> Seeds() {
  Job job;
  job.builder().initNext().setName("next");
  std::vector<std::string> seeds = {
      StoredSeed(test::MakeEverything()), StoredSeed(job),
      PacketSeed(kNoDescriptor, {{Iota({2, 3}), Iota({0})}, Fd()}),
      PacketSeed(kFileBit, {{}, Fd(open("/dev/null", O_RDONLY | O_CLOEXEC))}),
      static_cast<char>(kSpillBit | kFirstTensorBit) + Spilled().bytes};
  for (size_t i = 0; i < Attachable().size(); ++i) {
    const Tensor& tensor = Attachable()[i];
    seeds.push_back(PacketSeed(
        kFirstTensorBit << i,
        {{tensor.Transpose(0, 1).value(), tensor.Select(0, 1).value()}, Fd()}));
  }
  const Plain leaf{{{"a", 1.5}, {"b", {}}}, std::vector<uint32_t>{1, 2}, {}};
  const internal::Message flat =
      internal::ToMessage(Plain{{}, true, {leaf, leaf}}).value();
  Require(internal::IsFlat(flat.body));
  seeds.push_back(static_cast<char>(kNoDescriptor) +
                  Packet::Make(internal::FrameType::kItem, 1, flat)->bytes);
  std::mt19937_64 random(1);
  for (int i = 0; i < 8; ++i) {
    seeds.push_back(StoredSeed(test::RandomTree(random, 2, 40)));
  }
  return seeds;
}

}  // namespace tine::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  // A block of its own is aligned, so it is read in place, under ASan's eye.
  const std::vector<char> exact(data + 1, data + size);
  const std::string_view bytes(exact.data(), exact.size());
  if (data[0] != 0) {
    tine::fuzz::TryPacket(data[0], bytes);
    return 0;
  }
  tine::fuzz::TryStored<tine::test::Tree>(bytes);
  tine::fuzz::TryStored<tine::test::Everything>(bytes);
  tine::fuzz::TryStored<tine::fuzz::Job>(bytes);
  return 0;
}
