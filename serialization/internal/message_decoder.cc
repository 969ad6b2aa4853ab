#include "tine/serialization/internal/message_decoder.h"

#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tine/core/memory/internal/heap.h"
#include "tine/core/memory/internal/shared_allocator.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/core/tensor/internal/import.h"
#include "tine/core/tensor/internal/layout.h"
#include "tine/serialization/codec.h"

namespace tine::internal {
namespace {

absl::Status Malformed(std::string_view what) {
  return absl::DataLossError(absl::StrCat("Malformed message: ", what));
}

// Tensor's checks report a bad view as kInvalidArgument. In a message, that is
// bad data instead.
absl::Status AsDataLoss(const absl::Status& status) {
  return absl::IsInvalidArgument(status) ? Malformed(status.message()) : status;
}

absl::StatusOr<DimVector> ReadDims(capnp::List<int64_t>::Reader list) {
  if (list.size() > kMaxTensorRank) {
    return absl::ResourceExhaustedError(
        absl::StrCat("A tensor of ", list.size(),
                     " dimensions is past the limit of ", kMaxTensorRank));
  }
  DimVector dims;
  for (const int64_t dim : list) dims.push_back(dim);
  return dims;
}

absl::StatusOr<StoragePtr> CopyToHeap(const void* data, size_t size) {
  if (size == 0) return nullptr;
  TINE_ASSIGN_OR_RETURN(StoragePtr heap, AllocateHeap(size, /*zeroed=*/false));
  std::memcpy(heap->data(), data, size);
  return heap;
}

}  // namespace

template <typename Read>
auto MessageDecoder::Guarded(Read read) -> decltype(read()) {
  try {
    if (ok()) return read();
  } catch (const kj::Exception& exception) {
    Reject(Printable(exception.getDescription().cStr()));
  }
  return decltype(read())();
}

template <typename Read>
auto MessageDecoder::Take(schema::Value::Which expected, Read read) {
  using Result = decltype(read(root_));
  return Guarded([&]() -> Result {
    schema::Value::Reader value = root_;
    if (!lists_.empty()) {
      OpenList& list = lists_.back();
      if (list.next == list.values.size()) {
        Reject("a value has too few parts");
        return Result();
      }
      value = list.values[list.next++];
    }
    if (value.which() == expected) return read(value);
    Reject("a value is of the wrong kind");
    return Result();
  });
}

MessageDecoder::MessageDecoder(const Message& message, std::string_view body)
    : message_(&message) {
  for (const Attachment& attachment : message.attachments) {
    if (attachment.storage) copy_budget_ += attachment.storage->size();
  }
  Guarded([&] { Open(body); });
  Guarded([&] { root_ = reader_->getRoot<schema::Value>(); });
}

MessageDecoder::MessageDecoder(std::string_view envelope,
                               std::string_view type) {
  Guarded([&] { Open(envelope); });
  Guarded([&] { CheckEnvelope(reader_->getRoot<schema::Envelope>(), type); });
}

void MessageDecoder::Open(std::string_view bytes) {
  if (bytes.empty() || bytes.size() % sizeof(capnp::word) != 0) {
    return Reject("it is empty, cut short, or not tine's");
  }
  const kj::ArrayPtr words(reinterpret_cast<const capnp::word*>(bytes.data()),
                           bytes.size() / sizeof(capnp::word));
  // Each word is read once, so only pointers that share a target, to make a
  // small message decode into a huge value, can reach this limit. Cap'n Proto
  // counts a list and its element as a level each.
  reader_.emplace(words, capnp::ReaderOptions{
                             .traversalLimitInWords = 2 * words.size() + 64,
                             .nestingLimit = 2 * kMaxNesting + 8});
  if (reader_->getEnd() != words.end()) Reject("other bytes follow it");
}

void MessageDecoder::CheckEnvelope(schema::Envelope::Reader envelope,
                                   std::string_view type) {
  if (envelope.getMagic() != kEnvelopeMagic || envelope.getVersion() == 0) {
    return Reject("tine::Serialize did not write it");
  }
  if (envelope.getVersion() > kEnvelopeVersion) {
    return Fail(absl::FailedPreconditionError(absl::StrCat(
        "The bytes are in format ", envelope.getVersion(),
        ", and this tine reads up to ", kEnvelopeVersion, ". Upgrade it")));
  }
  const capnp::Text::Reader text = envelope.getType();
  const std::string_view stored(text.cStr(), text.size());
  if (stored != type) {
    constexpr size_t kMostShown = 1000;
    return Fail(absl::InvalidArgumentError(absl::StrCat(
        "The bytes hold a ", Printable(stored.substr(0, kMostShown)),
        ", not a ", type, ". Read them as the type that was written")));
  }
  root_ = envelope.getValue();
}

absl::Status MessageDecoder::Run(ValueReader read) {
  try {
    if (ok()) read(*this);
  } catch (...) {
    Fail(CurrentExceptionStatus());
  }
  return status();
}

bool MessageDecoder::ReadBool() {
  return Take(schema::Value::BOOLEAN, [](auto in) { return in.getBoolean(); });
}

int64_t MessageDecoder::ReadSigned() {
  return Take(schema::Value::SIGNED, [](auto in) { return in.getSigned(); });
}

uint64_t MessageDecoder::ReadUnsigned() {
  return Take(schema::Value::UNSIGNED,
              [](auto in) { return in.getUnsigned(); });
}

double MessageDecoder::ReadReal() {
  return Take(schema::Value::REAL, [](auto in) { return in.getReal(); });
}

std::string_view MessageDecoder::ReadBytes() {
  return Take(schema::Value::BYTES, [](auto in) {
    const kj::ArrayPtr<const char> bytes = in.getBytes().asChars();
    return std::string_view(bytes.begin(), bytes.size());
  });
}

size_t MessageDecoder::BeginList() {
  if (lists_.size() >= kMaxNesting) {
    Fail(absl::ResourceExhaustedError(absl::StrCat(
        "A value is nested past the limit of ", kMaxNesting, " levels")));
  }
  return Take(schema::Value::LIST, [&](auto in) -> size_t {
    lists_.push_back({in.getList()});
    return lists_.back().values.size();
  });
}

void MessageDecoder::EndList() {
  if (!ok()) return;
  if (lists_.back().next != lists_.back().values.size()) {
    Reject("a value has too many parts");
  }
  lists_.pop_back();
}

DescriptorPtr MessageDecoder::ReadDescriptor() {
  return Take(schema::Value::DESCRIPTOR, [&](auto in) -> DescriptorPtr {
    const uint32_t index = in.getDescriptor();
    if (message_ != nullptr && index < message_->attachments.size()) {
      const std::optional<Handle>& handle = message_->attachments[index].handle;
      if (handle && handle->kind == HandleKind::kDescriptor &&
          handle->descriptors.size() == 1) {
        return handle->descriptors[0];
      }
    }
    Reject("a descriptor is missing");
    return nullptr;
  });
}

Tensor MessageDecoder::ReadTensor() {
  return Take(schema::Value::TENSOR, [&](auto in) {
    absl::StatusOr<Tensor> tensor = MakeTensor(in.getTensor());
    if (tensor.ok()) return *std::move(tensor);
    Fail(AsDataLoss(tensor.status()));
    return Tensor();
  });
}

absl::StatusOr<Tensor> MessageDecoder::MakeTensor(schema::Tensor::Reader in) {
  if (in.isLocal()) {
    if (message_ == nullptr ||
        in.getLocal() >= message_->local_tensors.size()) {
      return Malformed("a tensor is missing");
    }
    return message_->local_tensors[in.getLocal()];
  }
  const auto code = static_cast<uint16_t>(in.getDtype());
  if (code > UINT8_MAX) return Malformed("a tensor's dtype is unknown");
  const auto dtype = static_cast<DType>(code);
  TINE_ASSIGN_OR_RETURN(const DimVector shape, ReadDims(in.getShape()));
  TINE_ASSIGN_OR_RETURN(DimVector strides, ReadDims(in.getStrides()));
  TINE_RETURN_IF_ERROR(DenseBytes(dtype, shape).status());
  if (strides.empty()) strides = RowMajorStrides(shape);
  TINE_ASSIGN_OR_RETURN(const Extent extent, ExtentOf(dtype, shape, strides));
  const auto bytes = static_cast<size_t>(extent.end - extent.begin);

  if (in.isElements()) {
    const capnp::Data::Reader elements = in.getElements();
    if (elements.size() != bytes) {
      return Malformed("a tensor's shape and size disagree");
    }
    TINE_ASSIGN_OR_RETURN(StoragePtr heap, CopyToHeap(elements.begin(), bytes));
    return TensorAccess::Make(std::move(heap), 0, dtype, shape, strides);
  }
  if (!in.isAttached()) return Malformed("a tensor is of an unknown kind");
  TINE_ASSIGN_OR_RETURN(const StoragePtr storage,
                        OpenAttachment(in.getAttached().getIndex()));
  TINE_ASSIGN_OR_RETURN(
      Tensor view, TensorAccess::Make(storage, in.getAttached().getOffset(),
                                      dtype, shape, strides));
  // A small tensor is copied out of a recycled buffer, so that keeping it does
  // not stop the sender from reusing the whole buffer.
  const bool leased = !storage->shared() && !storage->copied_by_fork();
  if (!leased || bytes > kLargestSlabPiece || bytes > copy_budget_) return view;
  copy_budget_ -= bytes;
  TINE_ASSIGN_OR_RETURN(
      StoragePtr heap,
      CopyToHeap(static_cast<std::byte*>(view.raw_data()) + extent.begin,
                 bytes));
  return TensorAccess::Make(std::move(heap), -extent.begin, dtype, shape,
                            strides);
}

absl::StatusOr<StoragePtr> MessageDecoder::OpenAttachment(uint32_t index) {
  if (message_ == nullptr || index >= message_->attachments.size()) {
    return Malformed("a tensor's memory is missing");
  }
  const Attachment& attachment = message_->attachments[index];
  if (attachment.storage) return attachment.storage;
  if (!attachment.handle) return Malformed("a tensor's memory is missing");
  StoragePtr& opened = opened_[index];
  if (opened == nullptr) {
    TINE_ASSIGN_OR_RETURN(opened, ImportStorage(*attachment.handle));
  }
  return opened;
}

}  // namespace tine::internal
