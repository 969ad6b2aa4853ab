#include "tine/serialization/internal/wire_leaves.h"

#include <fcntl.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "tine/core/os/internal/descriptor.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/internal/wire.h"

namespace tine::internal {
namespace {

// Each type has three overloads below: Put encodes it, Take decodes it, and
// Name gives its signature. As<T> selects the overload.
template <typename T>
using As = std::type_identity<T>;

void Put(Encoder& encoder, bool value) { encoder.WriteBool(value); }
bool Take(Decoder& decoder, As<bool>) { return decoder.ReadBool(); }
const char* Name(As<bool>) { return "bool"; }

void Put(Encoder& encoder, const std::string& text) {
  encoder.WriteBytes(text.data(), text.size());
}
std::string Take(Decoder& decoder, As<std::string>) {
  return std::string(decoder.ReadBytes());
}
const char* Name(As<std::string>) { return "str"; }

void Put(Encoder& encoder, const Tensor& tensor) {
  encoder.WriteTensor(tensor);
}
Tensor Take(Decoder& decoder, As<Tensor>) { return decoder.ReadTensor(); }
const char* Name(As<Tensor>) { return "tensor"; }

template <OneOf<Float16, BFloat16> T>
void Put(Encoder& encoder, T value) {
  Encode(encoder, value.bits);
}
template <OneOf<Float16, BFloat16> T>
T Take(Decoder& decoder, As<T>) {
  return T{Decode<uint16_t>(decoder).value_or(0)};
}
const char* Name(As<Float16>) { return "f16"; }
const char* Name(As<BFloat16>) { return "bf16"; }

void Put(Encoder& encoder, Device device) {
  Encode(encoder,
         device.is_cuda() ? std::optional(device.index()) : std::nullopt);
}
Device Take(Decoder& decoder, As<Device>) {
  const auto gpu = Decode<std::optional<int>>(decoder).value_or(std::nullopt);
  return gpu ? Device::Cuda(*gpu) : Device::Cpu();
}
const char* Name(As<Device>) { return "device"; }

void Put(Encoder& encoder, const DescriptorPtr& descriptor) {
  encoder.BeginList(descriptor ? 1 : 0);
  if (descriptor) encoder.WriteDescriptor(descriptor);
  encoder.EndList();
}
DescriptorPtr Take(Decoder& decoder, As<DescriptorPtr>) {
  DescriptorPtr descriptor;
  if (decoder.BeginList() > 0) descriptor = decoder.ReadDescriptor();
  decoder.EndList();
  return descriptor;
}
const char* Name(As<DescriptorPtr>) { return "fd"; }

void Put(Encoder& encoder, const Fd& fd) {
  if (!fd.valid()) return Put(encoder, DescriptorPtr());
  if (!encoder.runs_hooks()) {
    encoder.BeginList(1);
    encoder.WriteDescriptor(nullptr);
    return encoder.EndList();
  }
  const absl::StatusOr<DescriptorPtr> copy =
      Descriptor::Duplicate(OnFork::kClose, fd.get());
  if (!copy.ok()) return encoder.Fail(copy.status());
  Put(encoder, *copy);
}
Fd Take(Decoder& decoder, As<Fd>) {
  const DescriptorPtr descriptor = Take(decoder, As<DescriptorPtr>());
  if (descriptor == nullptr) return Fd();
  Fd fd(fcntl(descriptor->get(), F_DUPFD_CLOEXEC, 3));
  if (!fd.valid()) decoder.Fail(ErrnoError(errno, "receive a descriptor"));
  return fd;
}
const char* Name(As<Fd>) { return "fd"; }

// Payloads are limited in number because Abseil searches all of them to add
// one, so that decoding takes quadratic time.
void CheckPayloadCount(Coder& coder, size_t count) {
  if (count <= 1000) return;
  coder.Fail(absl::ResourceExhaustedError(
      "A Status is past the limit of 1000 payloads"));
}

void Put(Encoder& encoder, const absl::Status& status) {
  // Sorted, so that equal statuses give equal bytes.
  std::vector<std::pair<std::string, std::string>> payloads;
  status.ForEachPayload([&](std::string_view url, const absl::Cord& payload) {
    payloads.emplace_back(url, std::string(payload));
  });
  std::ranges::sort(payloads);
  CheckPayloadCount(encoder, payloads.size());
  encoder.BeginList(2 + 2 * payloads.size());
  encoder.WriteSigned(status.raw_code());
  encoder.WriteBytes(status.message().data(), status.message().size());
  for (const auto& [url, payload] : payloads) {
    Put(encoder, url);
    Put(encoder, payload);
  }
  encoder.EndList();
}
absl::Status Take(Decoder& decoder, As<absl::Status>) {
  const size_t count = decoder.BeginList();
  if (count > 2) CheckPayloadCount(decoder, (count - 1) / 2);
  const int code = Decode<int>(decoder).value_or(0);
  if (code < 0) decoder.Reject("a Status has a negative code");
  absl::Status status = RebuildStatus(
      static_cast<absl::StatusCode>(std::max(code, 0)), decoder.ReadBytes());
  for (size_t read = 2; read < count && decoder.ok(); read += 2) {
    const std::string_view url = decoder.ReadBytes();
    status.SetPayload(url, absl::Cord(decoder.ReadBytes()));
  }
  decoder.EndList();
  return status;
}
const char* Name(As<absl::Status>) { return "status"; }

// A duration travels as whole seconds and quarters of a nanosecond, which is
// Abseil's own resolution.
constexpr uint32_t kInfiniteQuarters = std::numeric_limits<uint32_t>::max();
constexpr uint32_t kQuartersPerSecond = 4'000'000'000;

void Put(Encoder& encoder, absl::Duration duration) {
  if (duration == absl::InfiniteDuration() ||
      duration == -absl::InfiniteDuration()) {
    const int64_t sign = duration > absl::ZeroDuration() ? 1 : -1;
    return EncodeRecord(encoder, sign, kInfiniteQuarters);
  }
  const absl::Duration whole = absl::Floor(duration, absl::Seconds(1));
  const int64_t quarters = absl::ToInt64Nanoseconds((duration - whole) * 4);
  EncodeRecord(encoder, absl::ToInt64Seconds(whole),
               static_cast<uint32_t>(quarters));
}
absl::Duration Take(Decoder& decoder, As<absl::Duration>) {
  const auto [seconds, quarters] =
      Decode<std::pair<int64_t, uint32_t>>(decoder).value_or(std::pair(0, 0));
  if (quarters == kInfiniteQuarters) {
    return seconds < 0 ? -absl::InfiniteDuration() : absl::InfiniteDuration();
  }
  if (quarters >= kQuartersPerSecond) decoder.Reject("a time is out of range");
  return absl::Seconds(seconds) + absl::Nanoseconds(int64_t{quarters}) / 4;
}
const char* Name(As<absl::Duration>) { return "duration"; }

void Put(Encoder& encoder, absl::Time time) {
  Put(encoder, time - absl::UnixEpoch());
}
absl::Time Take(Decoder& decoder, As<absl::Time>) {
  return absl::UnixEpoch() + Take(decoder, As<absl::Duration>());
}
const char* Name(As<absl::Time>) { return "time"; }

}  // namespace

template <typename T>
void CompiledWire<T>::Write(Encoder& encoder, const T& value) {
  Put(encoder, value);
}

template <typename T>
std::optional<T> CompiledWire<T>::Read(Decoder& decoder) {
  return Take(decoder, As<T>());
}

template <typename T>
void CompiledWire<T>::Describe(TypeSignature& signature) {
  signature.Append(Name(As<T>()));
}

template struct CompiledWire<bool>;
template struct CompiledWire<std::string>;
template struct CompiledWire<Tensor>;
template struct CompiledWire<Fd>;
template struct CompiledWire<Device>;
template struct CompiledWire<Float16>;
template struct CompiledWire<BFloat16>;
template struct CompiledWire<absl::Status>;
template struct CompiledWire<absl::Duration>;
template struct CompiledWire<absl::Time>;
template struct CompiledWire<DescriptorPtr>;

}  // namespace tine::internal
