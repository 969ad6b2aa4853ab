#include "tine/serialization/adapters/capnp.h"

#include <capnp/serialize.h>
#include <kj/exception.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/serialization/codec.h"
#include "tine/serialization/internal/flat_coder.h"

namespace tine::internal {
namespace {

using Words = kj::ArrayPtr<const capnp::word>;

// Copying a list of structs with no fields takes time, though the list takes no
// room. So a message may have only this many, plus one for each of its words.
constexpr uint64_t kMaxEmptyStructs = 1 << 16;

// Each word is read once, so only pointers that share a target reach the limit.
capnp::ReaderOptions LimitsFor(Words words) {
  return {.traversalLimitInWords = 2 * words.size() + 64,
          .nestingLimit = kMaxCapnpNesting};
}

// For a message whose size and depth targetSize() has checked under LimitsFor.
// Other reads count each element of a List(Void) as a word, so a limit on them
// would refuse a valid message.
constexpr capnp::ReaderOptions kAlreadyChecked = {
    .traversalLimitInWords = uint64_t{1} << 62,
    .nestingLimit = 2 * kMaxCapnpNesting + 1};

uint64_t CountEmptyStructs(capnp::AnyPointer::Reader pointer);

uint64_t CountEmptyStructs(capnp::List<capnp::AnyPointer>::Reader pointers) {
  uint64_t count = 0;
  for (const auto pointer : pointers) count += CountEmptyStructs(pointer);
  return count;
}

uint64_t CountEmptyStructs(capnp::AnyPointer::Reader pointer) {
  if (pointer.isStruct()) {
    return CountEmptyStructs(
        pointer.getAs<capnp::AnyStruct>().getPointerSection());
  }
  if (!pointer.isList()) return 0;
  const capnp::AnyList::Reader list = pointer.getAs<capnp::AnyList>();
  if (list.getElementSize() == capnp::ElementSize::POINTER) {
    return CountEmptyStructs(list.as<capnp::List<capnp::AnyPointer>>());
  }
  if (list.getElementSize() != capnp::ElementSize::INLINE_COMPOSITE) return 0;
  uint64_t count = 0;
  for (capnp::AnyStruct::Reader element :
       list.as<capnp::List<capnp::AnyStruct>>()) {
    // All elements of a list have one size.
    if (element.getPointerSection().size() == 0) {
      return element.getDataSection().size() == 0 ? list.size() : 0;
    }
    count += CountEmptyStructs(element.getPointerSection());
  }
  return count;
}

// Call it only on a message that is fit for kAlreadyChecked.
absl::Status CheckEmptyStructs(Words words) {
  capnp::FlatArrayMessageReader reader(words, kAlreadyChecked);
  const uint64_t limit = kMaxEmptyStructs + words.size();
  if (CountEmptyStructs(reader.getRoot<capnp::AnyPointer>()) <= limit) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "A Cap'n Proto message is past its limit of ", limit,
      " listed structs that have no fields. Use a List(Void), or a count"));
}

}  // namespace

AnyCapnpMessage::AnyCapnpMessage(const AnyCapnpMessage& other) {
  if (other.root_) builder().set(other.reader());
}

AnyCapnpMessage& AnyCapnpMessage::operator=(const AnyCapnpMessage& other) {
  return *this = AnyCapnpMessage(other);
}

capnp::AnyPointer::Builder AnyCapnpMessage::builder() {
  if (!root_) root_ = std::make_unique<Root>();
  return root_->pointer;
}

void AnyCapnpMessage::Write(Encoder& encoder) const {
  if (reader().isNull()) return encoder.WriteBytes(nullptr, 0);
  const auto segments = root_->message.getSegmentsForOutput();
  const size_t size =
      capnp::computeSerializedSizeInWords(segments) * sizeof(capnp::word);
  if (size > kMaxStringBytes) {
    return encoder.Fail(absl::ResourceExhaustedError(
        "A Cap'n Proto message is past the limit of 512 MiB. Split it, or put "
        "its large parts in tensors"));
  }
  if (!encoder.runs_hooks() && size > sizeof(FlatBuffer)) {
    return encoder.WriteBytes(nullptr, size);
  }
  const kj::Array<capnp::word> words = capnp::messageToFlatArray(segments);
  // What no reader would accept is refused while the caller still has it.
  try {
    capnp::FlatArrayMessageReader check(words, LimitsFor(words));
    if (check.getRoot<capnp::AnyPointer>().targetSize().capCount > 0) {
      return encoder.Fail(absl::InvalidArgumentError(
          "A Cap'n Proto capability cannot be sent. Send a channel's end"));
    }
    encoder.Fail(CheckEmptyStructs(words));
  } catch (const kj::Exception&) {
    return encoder.Fail(absl::ResourceExhaustedError(
        absl::StrCat("A Cap'n Proto message is nested past the limit of ",
                     kMaxCapnpNesting, " levels. Flatten it")));
  }
  encoder.WriteBytes(words.begin(), words.asBytes().size());
}

void AnyCapnpMessage::Read(Decoder& decoder) {
  // Cap'n Proto reads only aligned words, and the bytes of a flat body may
  // start anywhere.
  std::string aligned;
  std::string_view bytes = decoder.ReadBytes();
  if (bytes.empty()) return;
  if (reinterpret_cast<uintptr_t>(bytes.data()) % sizeof(capnp::word) != 0) {
    bytes = aligned.assign(bytes);
  }
  const Words words(reinterpret_cast<const capnp::word*>(bytes.data()),
                    bytes.size() / sizeof(capnp::word));
  try {
    capnp::FlatArrayMessageReader source(words, LimitsFor(words));
    if (source.getEnd() != words.end() ||
        words.asBytes().size() != bytes.size()) {
      return decoder.Reject("other bytes follow a Cap'n Proto struct");
    }
    // Measuring follows, and so checks, every pointer.
    source.getRoot<capnp::AnyPointer>().targetSize();
    decoder.Fail(CheckEmptyStructs(words));
    if (!decoder.ok()) return;
    capnp::FlatArrayMessageReader checked(words, kAlreadyChecked);
    builder().setAs<capnp::AnyStruct>(checked.getRoot<capnp::AnyStruct>());
  } catch (const kj::Exception& exception) {
    decoder.Reject(Printable(exception.getDescription().cStr()));
  }
}

void AnyCapnpMessage::Describe(TypeSignature& signature, uint64_t type_id) {
  signature.Append(absl::StrCat("capnp<", absl::Hex(type_id), ">"));
}

}  // namespace tine::internal
