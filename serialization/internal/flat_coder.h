// The form that small, plain values take between processes: each part is a tag
// and its bytes, in the order written. Setting up a Cap'n Proto message costs
// more than the rest of a tiny task, so values take this form when they can.

#ifndef TINE_SERIALIZATION_INTERNAL_FLAT_CODER_H_
#define TINE_SERIALIZATION_INTERNAL_FLAT_CODER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "tine/serialization/internal/coder.h"

namespace tine::internal {

// A flat body's first byte. Cap'n Proto's is a small count of segments.
inline constexpr char kFlatMark = '\xff';

inline bool IsFlat(std::string_view body) {
  return body.starts_with(kFlatMark);
}

using FlatBuffer = std::array<char, 4 << 10>;

// Returns the value's flat body, which is in `buffer`. That is empty if the
// value does not fit, fails, or has a hook, a tensor or a descriptor. No hook
// has run then, so the caller can encode the value in the other way.
// `buffer` is not empty, and at most as large as a FlatBuffer.
std::string_view EncodeFlat(ValueWriter write, std::span<char> buffer);

// Checks all that it reads, since the body may come from a faulty process.
class FlatDecoder final : public Decoder {
 public:
  // `body` must outlive the decoder.
  explicit FlatDecoder(std::string_view body)
      : rest_(IsFlat(body) ? body.substr(1) : std::string_view()) {}

  // Runs `read`, which must read all that is left of the body.
  absl::Status Run(ValueReader read);

  bool ReadBool() override;
  int64_t ReadSigned() override;
  uint64_t ReadUnsigned() override;
  double ReadReal() override;
  std::string_view ReadBytes() override;
  Tensor ReadTensor() override;
  std::shared_ptr<Descriptor> ReadDescriptor() override;
  size_t BeginList() override;
  void EndList() override { --depth_; }

 private:
  template <typename T>
  T Take(char tag);
  // A number of bytes or of values, which the rest of the body could hold.
  size_t TakeCount(char tag);

  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_FLAT_CODER_H_
