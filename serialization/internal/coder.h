// Encoder and Decoder, the interfaces through which the templates in wire.h
// write and read values. They hide Cap'n Proto, which keeps tine's headers
// quick to compile.
//
// The first error is kept: after it, calls do nothing and reads give zeros.

#ifndef TINE_SERIALIZATION_INTERNAL_CODER_H_
#define TINE_SERIALIZATION_INTERNAL_CODER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tine/core/tensor/tensor.h"

namespace tine::internal {

class Descriptor;

// Holds the first error of an Encoder or a Decoder.
class Coder {
 public:
  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  void Fail(absl::Status status) { status_.Update(std::move(status)); }

 private:
  absl::Status status_;
};

class Encoder : public Coder {
 public:
  // False if the value may be written again, as after it is measured or found
  // not to be flat. No hook of the user's may run then, nor any other effect.
  // Such an encoder uses no descriptor, and reads no bytes that are too many
  // for a FlatBuffer, so null will do for those.
  virtual bool runs_hooks() const { return true; }

  virtual void WriteBool(bool value) = 0;
  virtual void WriteSigned(int64_t value) = 0;
  virtual void WriteUnsigned(uint64_t value) = 0;
  virtual void WriteReal(double value) = 0;
  virtual void WriteBytes(const void* data, size_t size) = 0;
  virtual void WriteTensor(const Tensor& tensor) = 0;
  virtual void WriteDescriptor(std::shared_ptr<Descriptor> descriptor) = 0;
  // Starts a list. Write exactly `count` values, and then call EndList.
  virtual void BeginList(size_t count) = 0;
  virtual void EndList() = 0;

  // Tells the encoder that the values written next are about to be destroyed,
  // so that it can hand a recycled tensor over to the receiver instead of
  // copying it.
  void set_owns_value(bool owns) { owns_value_ = owns; }

 protected:
  ~Encoder() = default;
  bool owns_value() const { return owns_value_; }

 private:
  bool owns_value_ = false;
};

class Decoder : public Coder {
 public:
  virtual bool ReadBool() = 0;
  virtual int64_t ReadSigned() = 0;
  virtual uint64_t ReadUnsigned() = 0;
  virtual double ReadReal() = 0;
  // The result points into the message, and is valid only as long as that is.
  virtual std::string_view ReadBytes() = 0;
  virtual Tensor ReadTensor() = 0;
  virtual std::shared_ptr<Descriptor> ReadDescriptor() = 0;
  // Enters a list, and returns its length. Read all of its values before
  // EndList.
  virtual size_t BeginList() = 0;
  virtual void EndList() = 0;

  // Fails with kDataLoss: "Malformed message: <what>".
  void Reject(std::string_view what);

 protected:
  ~Decoder() = default;
};

// Callbacks that write or read exactly one value, which may be a list.
using ValueWriter = absl::FunctionRef<void(Encoder&)>;
using ValueReader = absl::FunctionRef<void(Decoder&)>;

// Spells out a type's structure, for Serialize to store and Deserialize to
// compare. Names are left out, so that renaming a type loses no data.
class TypeSignature {
 public:
  void Append(std::string_view text) { text_ += text; }
  void AppendNumber(size_t number);
  // Calls `describe` to append the user type whose tag is `type`. Within a type
  // that contains itself, it appends "^N" instead, meaning the Nth enclosing
  // user type.
  void AppendOnce(const void* type, absl::FunctionRef<void()> describe);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::vector<const void*> enclosing_;
};

}  // namespace tine::internal

#endif  // TINE_SERIALIZATION_INTERNAL_CODER_H_
