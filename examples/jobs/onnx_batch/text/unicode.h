// Unicode as the `tokenizers` package sees it. That package's tables are of
// several ages: Unicode 8 for general categories, 9 for decomposition and 16
// for regular expressions. These functions give the same answers from a newer
// ICU, by asking it in which version each character was added.

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_TEXT_UNICODE_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_TEXT_UNICODE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace onnx_batch {

// kInvalidArgument, with the place, unless `text` is valid UTF-8.
absl::StatusOr<std::u32string> DecodeUtf8(std::string_view text);

bool IsWhitespace(char32_t c);
// Any category P*, or an ASCII symbol such as $.
bool IsPunctuation(char32_t c);
// Whether a regular expression's \w matches it.
bool IsWordCharacter(char32_t c);

// The fields of a BertNormalizer, whose steps run in this order.
struct Normalization {
  // Drops control characters, and turns all whitespace into spaces.
  bool clean_text = false;
  // Puts spaces around each CJK ideograph.
  bool handle_chinese_chars = false;
  // Decomposes as NFD does, and drops the nonspacing marks.
  bool strip_accents = false;
  bool lowercase = false;
};

std::u32string Normalize(std::u32string_view text, const Normalization& steps);

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_TEXT_UNICODE_H_
