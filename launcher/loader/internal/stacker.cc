#include "tine/launcher/loader/internal/stacker.h"

#include <bit>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tine/core/memory/internal/recycler.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/internal/strided_copy.h"
#include "tine/serialization/codec.h"

namespace tine::internal {

absl::Status Stacker::Add(uint64_t sample, ValueWriter write) {
  if (rows_ == 0) first_sample_ = sample;
  sample_ = sample;
  next_part_ = 0;
  if (ok()) write(*this);
  ++rows_;
  return status();
}

void Stacker::Refuse(std::string_view problem) {
  std::string field = path_.empty() ? "it" : "its field ";
  for (const size_t begun : path_) absl::StrAppend(&field, "[", begun - 1, "]");
  Fail(absl::InvalidArgumentError(absl::StrCat("Cannot stack sample ", sample_,
                                               ": ", field, " ", problem)));
}

Stacker::Part* Stacker::Match(Kind kind, uint64_t bits,
                              std::string_view bytes) {
  if (!ok()) return nullptr;
  if (kind != Kind::kEndOfList && !path_.empty()) ++path_.back();
  if (rows_ == 0) {
    return &parts_.emplace_back(Part{kind, bits, std::string(bytes)});
  }

  // Lists have been of equal lengths so far, so there is a next part.
  Part& part = parts_.at(next_part_++);
  if (part.kind == kind && part.bits == bits && part.bytes == bytes) {
    return &part;
  }
  if (part.kind == Kind::kList && kind == Kind::kList) {
    Refuse(absl::StrCat("has ", bits, " elements, and that of sample ",
                        first_sample_, " has ", part.bits,
                        ". Pad them, or give the dataset a Collate"));
  } else {
    Refuse(absl::StrCat("is not a tensor and differs from that of sample ",
                        first_sample_,
                        ", so a batch has no room for both. Make it a tensor, "
                        "or give the dataset a Collate"));
  }
  return nullptr;
}

void Stacker::WriteBool(bool value) { Match(Kind::kBool, value ? 1 : 0); }

void Stacker::WriteSigned(int64_t value) {
  Match(Kind::kSigned, static_cast<uint64_t>(value));
}

void Stacker::WriteUnsigned(uint64_t value) { Match(Kind::kUnsigned, value); }

void Stacker::WriteReal(double value) {
  Match(Kind::kReal, std::bit_cast<uint64_t>(value));
}

void Stacker::WriteBytes(const void* data, size_t size) {
  Match(Kind::kBytes, 0, {static_cast<const char*>(data), size});
}

void Stacker::WriteDescriptor(std::shared_ptr<Descriptor> /*descriptor*/) {
  Fail(absl::InvalidArgumentError(
      absl::StrCat("Cannot stack sample ", sample_,
                   ": it holds a descriptor. Give the dataset a Collate")));
}

void Stacker::BeginList(size_t count) {
  if (std::cmp_greater_equal(path_.size(), kMaxNesting)) {
    Fail(absl::ResourceExhaustedError(
        absl::StrCat("A sample is nested past the limit of ", kMaxNesting,
                     " levels. Flatten it in a state hook")));
  }
  if (Match(Kind::kList, count) != nullptr) path_.push_back(0);
}

void Stacker::EndList() {
  if (Match(Kind::kEndOfList) != nullptr) path_.pop_back();
}

absl::Status Stacker::Allocate(Part& part, const Tensor& first) {
  std::vector<int64_t> shape = {capacity_};
  shape.insert(shape.end(), first.shape().begin(), first.shape().end());
  // A buffer costs descriptors. Without one, the tensor is packed as it is
  // sent.
  TINE_ASSIGN_OR_RETURN(part.rows,
                        Tensor::Empty(shape, {.dtype = first.dtype(),
                                              .recycled = !LeasesAreScarce(),
                                              .device = first.device()}));
  bytes_ += part.rows.nbytes();
  return absl::OkStatus();
}

void Stacker::WriteTensor(const Tensor& tensor) {
  Part* part = Match(Kind::kTensor);
  if (part != nullptr && rows_ == 0) Fail(Allocate(*part, tensor));
  if (part == nullptr || !ok()) return;
  const Tensor& rows = part->rows;
  const Dims shape = rows.shape().subspan(1);
  if (tensor.dtype() != rows.dtype() || tensor.shape() != shape) {
    Refuse(absl::StrCat("is ", tensor.ToString(), ", and that of sample ",
                        first_sample_, " is ", DTypeName(rows.dtype()), "[",
                        absl::StrJoin(shape, ", "),
                        "]. Make them alike, or give the dataset a Collate"));
  } else if (!tensor.device().is_cpu() || !rows.device().is_cpu()) {
    const absl::StatusOr<Tensor> row = rows.Select(0, rows_);
    Fail(row.ok() ? row->CopyFrom(tensor) : row.status());
  } else if (tensor.size() > 0) {
    CopyToDense(
        static_cast<std::byte*>(rows.raw_data()) + rows_ * tensor.nbytes(),
        tensor);
  }
}

void Stacker::WriteBatch(Encoder& out) {
  for (Part& part : parts_) {
    if (part.kind == Kind::kTensor && part.rows.shape()[0] > rows_ &&
        out.ok()) {
      // Replaced, since only a storage's one handle can hand it over.
      absl::StatusOr<Tensor> filled = part.rows.Slice(0, 0, rows_);
      out.Fail(filled.status());
      if (filled.ok()) part.rows = *std::move(filled);
    }
    if (!out.ok()) return;
    switch (part.kind) {
      case Kind::kBool:
        out.WriteBool(part.bits != 0);
        break;
      case Kind::kSigned:
        out.WriteSigned(static_cast<int64_t>(part.bits));
        break;
      case Kind::kUnsigned:
        out.WriteUnsigned(part.bits);
        break;
      case Kind::kReal:
        out.WriteReal(std::bit_cast<double>(part.bits));
        break;
      case Kind::kBytes:
        out.WriteBytes(part.bytes.data(), part.bytes.size());
        break;
      case Kind::kTensor:
        out.WriteTensor(part.rows);
        break;
      case Kind::kList:
        out.BeginList(part.bits);
        break;
      case Kind::kEndOfList:
        out.EndList();
        break;
    }
  }
}

}  // namespace tine::internal
