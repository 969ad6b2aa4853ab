#include "tine/launcher/process/internal/call/call_message.h"

#include <algorithm>
#include <cerrno>
#include <new>
#include <utility>

#include "tine/core/os/internal/out_of_memory.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/handle/failure_status.h"
#include "tine/launcher/process/internal/call/code_address.h"
#include "tine/serialization/internal/body_reader.h"
#include "tine/serialization/internal/flat_coder.h"
#include "tine/serialization/internal/typed_message.h"

namespace tine::internal {
namespace {

// Reads the start of what EncodeCall wrote.
Callee ReadCallee(Decoder& decoder) {
  decoder.BeginList();
  const auto thunk = reinterpret_cast<Thunk>(ReadCodeAddress(decoder));
  return {thunk, ReadCodeAddress(decoder)};
}

class MessageInvocation final : public Invocation {
 public:
  MessageInvocation(Message call, std::shared_ptr<void>& state)
      : call_(std::move(call)), reader_(std::in_place, call_), state_(state) {}

  absl::StatusOr<Message> Run() {
    Decoder& decoder = reader_.value().decoder();
    const Callee callee = ReadCallee(decoder);
    TINE_RETURN_IF_ERROR(decoder.status());
    TINE_RETURN_IF_ERROR(callee.thunk(callee.function, *this));
    return std::move(result_);
  }

  absl::Status ReadArguments(ValueReader read) override {
    absl::Status status = reader_.value().Run(read);
    reader_.reset();
    const Message spent = std::move(call_);
    return status;
  }

  absl::Status WriteResult(ValueWriter write) override {
    TINE_ASSIGN_OR_RETURN(result_, EncodeResult(write));
    return absl::OkStatus();
  }

  std::shared_ptr<void>& state() override { return state_; }

 private:
  Message call_;
  std::optional<BodyReader> reader_;
  std::shared_ptr<void>& state_;
  Message result_;
};

}  // namespace

absl::StatusOr<Message> EncodeCall(const Call& call, Destination destination) {
  return EncodeMessage(destination, [&](Encoder& encoder) {
    const bool forked = destination == Destination::kForkedChild;
    encoder.BeginList(2 * kValuesPerAddress + 1);
    WriteCodeAddress(encoder, reinterpret_cast<uintptr_t>(call.thunk), forked);
    WriteCodeAddress(encoder, call.function, forked);
    call.write_arguments(encoder);
    encoder.EndList();
  });
}

absl::StatusOr<Message> EncodeResult(ValueWriter write) {
  return EncodeMessage(Destination::kOneReader, [&](Encoder& encoder) {
    encoder.set_owns_value(true);
    write(encoder);
  });
}

absl::StatusOr<Message> RunCall(Message call, std::shared_ptr<void>& state) {
  errno = 0;  // For CurrentExceptionStatus.
  try {
    absl::StatusOr<Message> result =
        MessageInvocation(std::move(call), state).Run();
    if (result.ok()) return result;
    return WithoutFailure(result.status());
  } catch (...) {
    return CurrentExceptionStatus();
  }
}

absl::StatusOr<Callee> DecodeCallee(std::string_view flat_call) try {
  FlatDecoder decoder(flat_call);
  const Callee callee = ReadCallee(decoder);
  TINE_RETURN_IF_ERROR(decoder.status());
  return callee;
} catch (const std::bad_alloc&) {
  return OutOfMemoryError();
}

Message ErrorToMessage(const absl::Status& error) {
  absl::StatusOr<Message> message = ToMessage(error);
  if (!message.ok()) message = ToMessage(message.status());
  return message.ok() ? *std::move(message) : Message();
}

absl::Status ErrorFromMessage(const absl::StatusOr<Message>& message) {
  TINE_RETURN_IF_ERROR(message.status());
  if (message->body.empty()) return OutOfMemoryError();
  absl::Status error;
  TINE_RETURN_IF_ERROR(DecodeMessage(*message, [&](Decoder& decoder) {
    error = Decode<absl::Status>(decoder).value_or(absl::OkStatus());
    if (error.ok())
      error = absl::DataLossError("A child reported OK as an error");
  }));
  return error;
}

bool IsDescriptor(const Attachment& attachment) {
  return attachment.handle &&
         attachment.handle->kind == HandleKind::kDescriptor;
}

void HeldResult::Set(absl::StatusOr<Message> result) {
  if (result.ok()) {
    result_ = CatchOutOfMemory([&]() -> Shared {
      return std::make_shared<const Message>(*std::move(result));
    });
  } else {
    result_ = result.status();
  }
}

HeldResult::Shared HeldResult::Take() {
  Shared result = result_.value();
  if (result.ok() &&
      std::ranges::any_of((*result)->attachments, IsDescriptor)) {
    result_ = CatchOutOfMemory([] {
      return absl::FailedPreconditionError(
          "A result that holds descriptors can be taken only once");
    });
  }
  return result;
}

absl::Status HeldResult::Decode(const Shared& result, const ValueReader* read) {
  if (!result.ok() || read == nullptr) return result.status();
  return DecodeMessage(**result, *read);
}

}  // namespace tine::internal
