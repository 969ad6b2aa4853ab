#include "tine/serialization/internal/message_encoder.h"

#include <cstring>
#include <utility>

#include "tine/core/memory/internal/heap.h"
#include "tine/core/memory/internal/lease.h"
#include "tine/core/memory/internal/lease_import.h"
#include "tine/core/memory/internal/mapped_storage.h"
#include "tine/core/memory/internal/recycler.h"
#include "tine/core/memory/internal/shared_allocator.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/core/tensor/internal/strided_copy.h"
#include "tine/serialization/internal/compact_layout.h"
#include "tine/serialization/internal/sent_bytes.h"

namespace tine::internal {
namespace {

// Tensors in the body are copied more often than those in a buffer, so only
// this many bytes of small ones go there.
constexpr size_t kInlineTensorBudget = 128 << 10;

// A message that grows past this is measured whole before more is copied, so
// that one which is past a limit does not first fill the memory.
constexpr size_t kMeasuredFrom = 16 << 20;

void SetStrides(schema::Tensor::Builder out, Dims strides) {
  out.setStrides(kj::arrayPtr(strides.data(), strides.size()));
}

void CountIfSent(Destination destination, SentBytes bytes) {
  if (destination != Destination::kStored &&
      destination != Destination::kThisProcess) {
    CountSentBytes(bytes);
  }
}

// Comes after the whole value, since a handle makes its receiver wait only for
// the GPU work before it, and a hook may queue more on the same memory.
absl::Status ExportGpuStorages(Message& message) {
  for (Attachment& attachment : message.attachments) {
    if (attachment.storage && attachment.storage->device().is_cuda()) {
      TINE_ASSIGN_OR_RETURN(attachment.handle, attachment.storage->Export());
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MessageEncoder::Run(ValueWriter write) {
  write_.emplace(write);
  try {
    write(*this);
    if (ok()) Fail(ExportGpuStorages(message_));
    if (ok() && bulk_index_) Fail(FillBulk());
  } catch (...) {
    Fail(CurrentExceptionStatus());
  }
  return status();
}

schema::Value::Builder MessageEncoder::Next() {
  if (lists_.empty()) return root_;
  OpenList& list = lists_.back();
  // A container whose size() lies must not make this write out of bounds.
  if (list.next < list.values.size()) return list.values[list.next++];
  Fail(absl::InternalError("A container holds more than its size()"));
  return root_;
}

bool MessageEncoder::Admit(absl::Status counted) {
  Fail(std::move(counted));
  if (ok() && size_.total() > kMeasuredFrom && write_) {
    const ValueWriter write = *write_;
    write_.reset();
    Fail(CheckSize(write, destination_ == Destination::kStored));
  }
  return ok();
}

void MessageEncoder::WriteBool(bool value) {
  if (ok()) Next().setBoolean(value);
}

void MessageEncoder::WriteSigned(int64_t value) {
  if (ok()) Next().setSigned(value);
}

void MessageEncoder::WriteUnsigned(uint64_t value) {
  if (ok()) Next().setUnsigned(value);
}

void MessageEncoder::WriteReal(double value) {
  if (ok()) Next().setReal(value);
}

void MessageEncoder::WriteBytes(const void* data, size_t size) {
  if (!ok() || !Admit(size_.AddBytes(size))) return;
  capnp::Data::Builder bytes = Next().initBytes(static_cast<unsigned>(size));
  if (size > 0) std::memcpy(bytes.begin(), data, size);
  CountIfSent(destination_, {.copied = size});
}

void MessageEncoder::WriteDescriptor(DescriptorPtr descriptor) {
  if (destination_ == Destination::kStored) {
    Fail(absl::InvalidArgumentError(
        "A descriptor or a channel means nothing outside a running process, "
        "and cannot be serialized. Store a path instead"));
  } else if (descriptor->get() < 0) {
    Fail(absl::FailedPreconditionError(
        "A handle inherited by fork is inert and cannot be sent. Pass it to "
        "the child as an argument"));
  }
  if (!ok()) return;
  Next().setDescriptor(static_cast<uint32_t>(message_.attachments.size()));
  message_.attachments.push_back(
      {.handle = Handle{.kind = HandleKind::kDescriptor,
                        .descriptors = {std::move(descriptor)}}});
}

void MessageEncoder::BeginList(size_t count) {
  if (!ok() || !Admit(size_.AddList(count, lists_.size()))) return;
  lists_.push_back({Next().initList(static_cast<unsigned>(count))});
}

void MessageEncoder::EndList() {
  if (!ok()) return;
  if (lists_.back().next != lists_.back().values.size()) {
    Fail(absl::InternalError("A container holds less than its size()"));
  }
  lists_.pop_back();
}

void MessageEncoder::WriteTensor(const Tensor& tensor) {
  if (!ok() || !Admit(size_.AddTensor(tensor))) return;
  schema::Tensor::Builder out = Next().initTensor();
  out.setDtype(static_cast<schema::DType>(tensor.dtype()));
  out.setShape(kj::arrayPtr(tensor.shape().data(), tensor.shape().size()));
  Fail(PlaceTensor(tensor, out));
}

absl::Status MessageEncoder::PlaceTensor(const Tensor& tensor,
                                         schema::Tensor::Builder out) {
  if (destination_ == Destination::kThisProcess || CanInherit(tensor)) {
    out.setLocal(static_cast<uint32_t>(message_.local_tensors.size()));
    message_.local_tensors.push_back(tensor);
    CountIfSent(destination_, {.shared = tensor.nbytes()});
    return absl::OkStatus();
  }
  if (!tensor.device().is_cpu()) {
    if (destination_ != Destination::kStored) return AttachStorage(tensor, out);
    TINE_ASSIGN_OR_RETURN(const Tensor host, tensor.To(Device::Cpu()));
    return PlaceTensor(host, out);
  }
  if (tensor.size() == 0) return absl::OkStatus();
  const StoragePtr& storage = TensorAccess::storage(tensor);
  if (CanHandOver(tensor) ||
      (storage->shared() && destination_ != Destination::kStored)) {
    return AttachStorage(tensor, out);
  }
  return CopyElements(tensor, out);
}

// Whether the receiver can be given the tensor's recycled buffer, and no copy.
bool MessageEncoder::CanHandOver(const Tensor& tensor) const {
  const Storage& storage = *TensorAccess::storage(tensor);
  const bool in_turn = destination_ == Destination::kReadersInTurn;
  if ((destination_ != Destination::kOneReader && !in_turn) || !owns_value() ||
      !storage.can_hand_over() || !TensorAccess::IsSoleOwner(tensor)) {
    return false;
  }
  if (!IsReceivedBuffer(storage)) {
    if (!in_turn) return true;
    // Any number of such messages may wait, and each would keep two
    // descriptors.
    if (LeasesAreScarce()) return false;
  }
  // Here the user asked for no hand-over, so the result must be like a copy:
  // dense, and not holding on to a much larger buffer.
  return tensor.is_contiguous() && 2 * tensor.nbytes() > storage.size();
}

// Whether a forked child can use the tensor where it is. That is allowed only
// if the child could not tell it from a copy, so not for a second view of one
// storage, which would alias the first.
bool MessageEncoder::CanInherit(const Tensor& tensor) {
  if (destination_ != Destination::kForkedChild) return false;
  const Storage* storage = TensorAccess::storage(tensor).get();
  return storage != nullptr && storage->copied_by_fork() &&
         tensor.is_contiguous() && placed_.emplace(storage, 0).second;
}

// Keeps one reader's writes to a recycled buffer from reaching the next reader.
void MessageEncoder::ProtectFromReader(Handle& handle) const {
  if (destination_ == Destination::kReadersInTurn &&
      handle.kind == HandleKind::kLeased) {
    MakeCopyOnWrite(handle);
  }
}

absl::Status MessageEncoder::AttachStorage(const Tensor& tensor,
                                           schema::Tensor::Builder out) {
  const StoragePtr& piece = TensorAccess::storage(tensor);
  const StoragePtr whole = piece->LendWhole();
  const StoragePtr& storage = whole ? whole : piece;
  const auto [place, is_new] = placed_.emplace(
      storage.get(), static_cast<uint32_t>(message_.attachments.size()));
  if (is_new && storage->device().is_cuda()) {
    message_.attachments.push_back({.storage = storage});
  } else if (is_new) {
    TINE_ASSIGN_OR_RETURN(Handle handle, storage->Export());
    ProtectFromReader(handle);
    message_.attachments.push_back({std::move(handle), storage});
  }
  CountIfSent(destination_, {.shared = tensor.nbytes()});
  SetStrides(out, tensor.strides());
  schema::Tensor::Attached::Builder attached = out.initAttached();
  attached.setIndex(place->second);
  attached.setOffset(static_cast<std::byte*>(tensor.raw_data()) -
                     storage->data());
  return absl::OkStatus();
}

absl::Status MessageEncoder::CopyElements(const Tensor& tensor,
                                          schema::Tensor::Builder out) {
  CompactLayout compact = Compact(tensor);
  if (compact.has_repeats) SetStrides(out, compact.strides);
  const size_t bytes = compact.distinct.nbytes();
  CountIfSent(destination_, {.copied = bytes});
  if (destination_ == Destination::kStored ||
      (bytes <= kLargestSlabPiece &&
       inline_tensor_bytes_ + bytes <= kInlineTensorBudget)) {
    if (!Admit(size_.AddBytes(bytes))) return status();
    inline_tensor_bytes_ += bytes;
    CopyToDense(reinterpret_cast<std::byte*>(
                    out.initElements(static_cast<unsigned>(bytes)).begin()),
                compact.distinct);
    return absl::OkStatus();
  }
  if (!bulk_index_) {
    bulk_index_ = static_cast<uint32_t>(message_.attachments.size());
    message_.attachments.emplace_back();
  }
  schema::Tensor::Attached::Builder attached = out.initAttached();
  attached.setIndex(*bulk_index_);
  attached.setOffset(static_cast<int64_t>(bulk_size_));
  pending_.push_back({std::move(compact.distinct), bulk_size_});
  bulk_size_ += RoundUp(bytes, kAlignment);
  return absl::OkStatus();
}

absl::Status MessageEncoder::FillBulk() {
  const auto fill = [&](std::byte* bulk) {
    for (const PendingCopy& copy : pending_) {
      CopyToDense(bulk + copy.offset, copy.source);
    }
    return absl::OkStatus();
  };
  TINE_ASSIGN_OR_RETURN(message_.attachments[bulk_index_.value_or(0)],
                        MakeAttachment(bulk_size_, fill));
  return absl::OkStatus();
}

absl::StatusOr<Attachment> MessageEncoder::MakeAttachment(
    size_t size, absl::FunctionRef<absl::Status(std::byte*)> fill) const {
  Attachment made;
  if (destination_ == Destination::kManyReaders) {
    TINE_ASSIGN_OR_RETURN(DescriptorPtr file, CreateSealedFile(size, fill));
    made.handle = Handle{.kind = HandleKind::kCopyOnWrite,
                         .descriptors = {std::move(file)}};
    return made;
  }
  if (LeasesAreScarce()) {
    TINE_ASSIGN_OR_RETURN(made.storage, AllocateHeap(size, /*zeroed=*/false));
  } else {
    TINE_ASSIGN_OR_RETURN(made.storage, AcquireBuffer(size, OnFork::kClose));
    TINE_ASSIGN_OR_RETURN(Handle handle, made.storage->Export());
    ProtectFromReader(handle);
    made.handle = std::move(handle);
  }
  TINE_RETURN_IF_ERROR(fill(made.storage->data()));
  return made;
}

}  // namespace tine::internal
