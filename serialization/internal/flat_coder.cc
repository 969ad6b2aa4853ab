#include "tine/serialization/internal/flat_coder.h"

#include <cstring>

#include "tine/core/os/internal/status.h"

namespace tine::internal {
namespace {

constexpr char kBool = 'b';
constexpr char kSigned = 'i';
constexpr char kUnsigned = 'u';
constexpr char kReal = 'f';
constexpr char kBytes = 's';
constexpr char kList = '[';

constexpr int kDeepest = 16;

using Count = uint16_t;
static_assert(sizeof(FlatBuffer) <= UINT16_MAX);

class FlatEncoder final : public Encoder {
 public:
  explicit FlatEncoder(std::span<char> buffer) : buffer_(buffer) {
    buffer_[0] = kFlatMark;
  }

  std::string_view body() const {
    if (!ok() || unwritten_ != 0) return {};
    return {buffer_.data(), size_};
  }

  // A hook that is left out leaves its value unwritten.
  bool runs_hooks() const override { return false; }
  void WriteBool(bool value) override { Put<uint8_t>(kBool, value); }
  void WriteSigned(int64_t value) override { Put(kSigned, value); }
  void WriteUnsigned(uint64_t value) override { Put(kUnsigned, value); }
  void WriteReal(double value) override { Put(kReal, value); }
  void WriteBytes(const void* data, size_t size) override {
    Put(kBytes, static_cast<Count>(size));
    if (size > room()) return GiveUp();
    if (size > 0) std::memcpy(&buffer_[size_], data, size);
    size_ += size;
  }
  void WriteTensor(const Tensor& /*tensor*/) override { GiveUp(); }
  void WriteDescriptor(std::shared_ptr<Descriptor> /*descriptor*/) override {
    GiveUp();
  }
  void BeginList(size_t count) override {
    Put(kList, static_cast<Count>(count));
    if (count > room() || ++depth_ > kDeepest) return GiveUp();
    unwritten_ += count;
  }
  void EndList() override { --depth_; }

 private:
  size_t room() const { return buffer_.size() - size_; }
  void GiveUp() { Fail(absl::CancelledError()); }

  template <typename T>
  void Put(char tag, T value) {
    if (sizeof value >= room()) return GiveUp();
    buffer_[size_] = tag;
    std::memcpy(&buffer_[size_ + 1], &value, sizeof value);
    size_ += 1 + sizeof value;
    --unwritten_;
  }

  std::span<char> buffer_;
  size_t size_ = 1;
  // It stands between `size_` and `unwritten_`, which a compiler would
  // otherwise update as one vector, and stall.
  int depth_ = 0;
  // The values that the root and the lists have promised, less those written.
  size_t unwritten_ = 1;
};

}  // namespace

std::string_view EncodeFlat(ValueWriter write, std::span<char> buffer) {
  FlatEncoder encoder(buffer);
  try {
    write(encoder);
  } catch (...) {
    encoder.Fail(CurrentExceptionStatus());
  }
  return encoder.body();
}

absl::Status FlatDecoder::Run(ValueReader read) {
  try {
    if (ok()) read(*this);
    if (!rest_.empty()) Reject("a value has too many parts");
  } catch (...) {
    Fail(CurrentExceptionStatus());
  }
  return status();
}

template <typename T>
T FlatDecoder::Take(char tag) {
  T value{};
  if (!ok()) return value;
  if (rest_.size() <= sizeof value || rest_[0] != tag) {
    Reject(rest_.empty() ? "a value has too few parts"
                         : "a value is of the wrong kind");
    return value;
  }
  std::memcpy(&value, &rest_[1], sizeof value);
  rest_.remove_prefix(1 + sizeof value);
  return value;
}

size_t FlatDecoder::TakeCount(char tag) {
  const size_t count = Take<Count>(tag);
  if (count <= rest_.size()) return count;
  Reject("it is cut short");
  return 0;
}

bool FlatDecoder::ReadBool() { return Take<uint8_t>(kBool) != 0; }
int64_t FlatDecoder::ReadSigned() { return Take<int64_t>(kSigned); }
uint64_t FlatDecoder::ReadUnsigned() { return Take<uint64_t>(kUnsigned); }
double FlatDecoder::ReadReal() { return Take<double>(kReal); }

std::string_view FlatDecoder::ReadBytes() {
  const size_t size = TakeCount(kBytes);
  const std::string_view bytes = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return bytes;
}

Tensor FlatDecoder::ReadTensor() {
  Reject("a value is of the wrong kind");
  return {};
}

std::shared_ptr<Descriptor> FlatDecoder::ReadDescriptor() {
  Reject("a value is of the wrong kind");
  return nullptr;
}

size_t FlatDecoder::BeginList() {
  if (++depth_ > kDeepest) Reject("a value is nested too deeply");
  return TakeCount(kList);
}

}  // namespace tine::internal
