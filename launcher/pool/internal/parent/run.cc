#include "tine/launcher/pool/internal/parent/run.h"

#include <cstring>
#include <new>
#include <utility>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/launcher/pool/internal/run_body.h"
#include "tine/serialization/internal/flat_coder.h"

namespace tine::internal {

Run::Run(std::string_view call, size_t first_index, size_t most_items)
    : first_index_(first_index), items_(most_items) {
  static_assert(sizeof(RunPartSize) + sizeof(FlatBuffer) + kRoomForAnItem <=
                sizeof body_);
  const auto size = static_cast<RunPartSize>(call.size());
  std::memcpy(body_, &size, sizeof size);
  size_ = sizeof size + call.copy(body_ + sizeof size, size);
}

bool Run::Add(ValueWriter arguments) {
  const auto size = static_cast<RunPartSize>(
      EncodeFlat(arguments, {body_ + size_ + sizeof(RunPartSize),
                             kRoomForAnItem - sizeof(RunPartSize)})
          .size());
  if (size == 0) return false;
  std::memcpy(body_ + size_, &size, sizeof size);
  items_[count_++].offset = static_cast<uint16_t>(size_);
  size_ += sizeof size + size;
  return true;
}

Message Run::Encode(size_t index, size_t count) const {
  const size_t first = index - first_index_;
  const size_t begin = items_[first].offset;
  const size_t end =
      first + count == count_ ? size_ : items_[first + count].offset;
  Message message;
  message.body.reserve(items_[0].offset + end - begin);
  message.body.append(body_, items_[0].offset)
      .append(body_ + begin, end - begin);
  return message;
}

void Run::SetResult(size_t index, absl::StatusOr<Message>&& result) {
  items_[index - first_index_].result.reset(
      new (std::nothrow) absl::StatusOr<Message>(std::move(result)));
}

void Run::SetShortResult(size_t index, std::string_view body) {
  Item& item = items_[index - first_index_];
  item.is_short = true;
  item.short_size =
      static_cast<uint8_t>(body.copy(item.short_result, kLargestShortResult));
}

absl::Status Run::ReadResult(size_t index, const ValueReader* read) {
  Item& item = items_[index - first_index_];
  if (item.is_short) {
    if (read == nullptr) return absl::OkStatus();
    return FlatDecoder({item.short_result, item.short_size}).Run(*read);
  }
  const std::unique_ptr<absl::StatusOr<Message>> result =
      std::move(item.result);
  if (result == nullptr) return OutOfMemoryError();
  if (!result->ok() || read == nullptr) return result->status();
  return DecodeMessage(**result, *read);
}

}  // namespace tine::internal
