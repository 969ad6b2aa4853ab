#include "tine/examples/jobs/onnx_batch/model/external_data.h"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

namespace onnx_batch {
namespace {

constexpr int kMaxDepth = 100;

// The messages of onnx.proto on the way from a model to a tensor's location.
enum class Message {
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kSparseTensor,
  kTensor,
  kExternalDataEntry,
};

struct Field {
  Message parent;
  uint64_t number;
  Message child;
};

constexpr Field kFields[] = {
    {Message::kModel, 7, Message::kGraph},
    {Message::kModel, 25, Message::kFunction},
    {Message::kFunction, 7, Message::kNode},
    {Message::kFunction, 11, Message::kAttribute},
    {Message::kGraph, 1, Message::kNode},
    {Message::kGraph, 5, Message::kTensor},
    {Message::kGraph, 15, Message::kSparseTensor},
    {Message::kNode, 5, Message::kAttribute},
    {Message::kAttribute, 5, Message::kTensor},
    {Message::kAttribute, 6, Message::kGraph},
    {Message::kAttribute, 10, Message::kTensor},
    {Message::kAttribute, 11, Message::kGraph},
    {Message::kAttribute, 22, Message::kSparseTensor},
    {Message::kAttribute, 23, Message::kSparseTensor},
    {Message::kSparseTensor, 1, Message::kTensor},
    {Message::kSparseTensor, 2, Message::kTensor},
    {Message::kTensor, 13, Message::kExternalDataEntry},
};

enum WireType { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

class Walker {
 public:
  explicit Walker(std::istream& file) : file_(file) {}

  // Reads the message that ends at `end`. False if it is damaged.
  bool Walk(Message message, uint64_t end, int depth) {
    if (depth > kMaxDepth) return false;
    std::string key;
    std::string value;
    while (position_ < end) {
      const std::optional<uint64_t> tag = ReadVarint();
      const std::optional<uint64_t> size =
          tag ? ReadSize(*tag & 7) : std::nullopt;
      if (!size || position_ > end || *size > end - position_) return false;
      const uint64_t number = (*tag & 7) == kBytes ? *tag >> 3 : 0;
      const Field* field = std::ranges::find_if(kFields, [&](const Field& f) {
        return f.parent == message && f.number == number;
      });
      if (field != std::end(kFields)) {
        if (!Walk(field->child, position_ + *size, depth + 1)) return false;
      } else if (message == Message::kExternalDataEntry &&
                 (number == 1 || number == 2) && *size <= PATH_MAX) {
        (number == 1 ? key : value) = ReadText(*size);
      } else {
        Skip(*size);
      }
    }
    if (key == "location") locations_.insert(value);
    return file_.good();
  }

  const std::set<std::string>& locations() const { return locations_; }

 private:
  std::optional<uint64_t> ReadVarint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const int byte = file_.get();
      if (byte < 0) break;
      ++position_;
      value |= static_cast<uint64_t>(byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    return std::nullopt;
  }

  // How many bytes of a field follow whatever this reads.
  std::optional<uint64_t> ReadSize(uint64_t wire_type) {
    if (wire_type == kBytes) return ReadVarint();
    if (wire_type == kFixed64) return 8;
    if (wire_type == kFixed32) return 4;
    if (wire_type == kVarint && ReadVarint()) return 0;
    return std::nullopt;
  }

  std::string ReadText(uint64_t size) {
    std::string text(size, '\0');
    file_.read(text.data(), size);
    position_ += size;
    return text;
  }

  // A seek drops the stream's buffer, so short fields are read instead.
  void Skip(uint64_t size) {
    position_ += size;
    if (size > 4096) {
      file_.seekg(position_);
    } else {
      file_.ignore(size);
    }
  }

  std::istream& file_;
  uint64_t position_ = 0;
  std::set<std::string> locations_;
};

}  // namespace

absl::StatusOr<std::set<std::string>> ExternalDataFiles(std::istream& model) {
  char start[8] = {};
  model.read(start, sizeof start);
  if (std::string_view(start + 4, 4) == "ORTM") return std::set<std::string>();
  model.clear();
  const std::streamoff size = model.seekg(0, std::ios::end).tellg();
  model.seekg(0);
  Walker walker(model);
  if (size < 0 || !walker.Walk(Message::kModel, size, 0)) {
    return absl::DataLossError(
        "The model is not a whole ONNX file. Export or download it again");
  }
  return walker.locations();
}

}  // namespace onnx_batch
