// Turns text into the token ids of a BERT-family model, as the `tokenizers`
// package does with a WordPiece tokenizer.json.
//
//   absl::StatusOr<Tokenizer> tokenizer = ReadTokenizer("tokenizer.json");
//   absl::StatusOr<Tokens> tokens = Tokenize(*tokenizer, "Grüße, 世界");

#ifndef TINE_EXAMPLES_JOBS_ONNX_BATCH_TEXT_TOKENIZER_H_
#define TINE_EXAMPLES_JOBS_ONNX_BATCH_TEXT_TOKENIZER_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "tine/examples/jobs/onnx_batch/text/unicode.h"

namespace onnx_batch {

inline constexpr size_t kMaxTokenizerBytes = size_t{64} << 20;
// Where nothing truncates, a text of more tokens is refused: attention's memory
// grows with the square of the length.
inline constexpr size_t kMaxUntruncatedTokens = 8192;

struct Tokens {
  std::vector<int64_t> ids;
  std::vector<int64_t> type_ids;
};

// A string, such as "[MASK]", that is one token wherever it stands.
struct AddedToken {
  std::u32string content;
  int64_t id = 0;
  // Whether it counts only where no word character touches it.
  bool single_word = false;
  // Whether it takes in the whitespace on its left, or on its right.
  bool lstrip = false;
  bool rstrip = false;
};

// By their first character, and then longest first.
using AddedTokens = absl::flat_hash_map<char32_t, std::vector<AddedToken>>;

struct Tokenizer {
  // Looked for before and after normalization.
  AddedTokens raw_added;
  AddedTokens normalized_added;
  Normalization normalization;

  // The pieces that may start a word, and those that may continue one. The
  // latter are stored without their prefix, "##".
  absl::flat_hash_map<std::u32string, int64_t> first_pieces;
  absl::flat_hash_map<std::u32string, int64_t> later_pieces;
  size_t longest_piece = 0;
  size_t longest_word = 0;
  int64_t unknown_id = 0;

  // The special tokens around a text, and the type of the text's own.
  Tokens before;
  Tokens after;
  int64_t text_type_id = 0;

  // Counts the special tokens too, and leaves room for them.
  std::optional<size_t> max_length;
  bool truncates_left = false;
  int64_t pad_id = 0;
};

// `max_length`, if given, stands in for the file's.
//
// Errors: kUnimplemented names a part that is not BERT's, such as a BPE model;
// kInvalidArgument is for anything that is not a whole tokenizer.json.
absl::StatusOr<Tokenizer> ParseTokenizer(
    std::string_view json, std::optional<size_t> max_length = std::nullopt);
absl::StatusOr<Tokenizer> ReadTokenizer(
    const std::filesystem::path& path,
    std::optional<size_t> max_length = std::nullopt);

// Never pads, whatever the file says. Thread-safe.
absl::StatusOr<Tokens> Tokenize(const Tokenizer& tokenizer,
                                std::string_view text);

}  // namespace onnx_batch

#endif  // TINE_EXAMPLES_JOBS_ONNX_BATCH_TEXT_TOKENIZER_H_
