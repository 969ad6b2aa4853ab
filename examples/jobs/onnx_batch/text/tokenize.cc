// The steps from a text to its ids. tokenizer_file.cc reads their settings.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/examples/jobs/onnx_batch/text/tokenizer.h"
#include "tine/examples/jobs/onnx_batch/text/unicode.h"

namespace onnx_batch {
namespace {

using Ids = std::vector<int64_t>;

// Appends the word's longest first piece, the longest piece after that, and so
// on. A word that cannot be covered in this way is one unknown token.
void AppendWord(const Tokenizer& tokenizer, std::u32string_view word,
                Ids& ids) {
  const size_t old_size = ids.size();
  bool known = word.size() <= tokenizer.longest_word;
  for (size_t start = 0; known && start < word.size();) {
    const auto& pieces =
        start == 0 ? tokenizer.first_pieces : tokenizer.later_pieces;
    size_t length = std::min(word.size() - start, tokenizer.longest_piece);
    for (; length > 0; --length) {
      const auto piece = pieces.find(word.substr(start, length));
      if (piece == pieces.end()) continue;
      ids.push_back(piece->second);
      break;
    }
    known = length > 0;
    start += length;
  }
  if (!known) {
    ids.resize(old_size);
    ids.push_back(tokenizer.unknown_id);
  }
}

// Whitespace ends a word, and each punctuation mark is a word of its own.
void AppendWords(const Tokenizer& tokenizer, std::u32string_view text,
                 Ids& ids) {
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_space = IsWhitespace(text[i]);
    if (!is_space && !IsPunctuation(text[i])) continue;
    AppendWord(tokenizer, text.substr(start, i - start), ids);
    if (!is_space) AppendWord(tokenizer, text.substr(i, 1), ids);
    start = i + 1;
  }
  AppendWord(tokenizer, text.substr(start), ids);
}

const AddedToken* LongestAtStart(const AddedTokens& added,
                                 std::u32string_view text) {
  const auto candidates = added.find(text.front());
  if (candidates == added.end()) return nullptr;
  for (const AddedToken& token : candidates->second) {
    if (text.starts_with(token.content)) return &token;
  }
  return nullptr;
}

// Appends the added tokens in `text`, and calls `append_between` for the
// stretches of text around them, in order.
void SplitAtAdded(const AddedTokens& added, std::u32string_view text, Ids& ids,
                  absl::FunctionRef<void(std::u32string_view)> append_between) {
  size_t done = 0;
  for (size_t next = 0; next < text.size();) {
    const AddedToken* token = LongestAtStart(added, text.substr(next));
    if (token == nullptr) {
      ++next;
      continue;
    }
    size_t start = next;
    next += token->content.size();
    if (token->single_word &&
        ((start > 0 && IsWordCharacter(text[start - 1])) ||
         (next < text.size() && IsWordCharacter(text[next])))) {
      continue;
    }
    while (token->lstrip && start > done && IsWhitespace(text[start - 1])) {
      --start;
    }
    if (start > done) append_between(text.substr(done, start - done));
    ids.push_back(token->id);
    done = next;
    while (token->rstrip && done < text.size() && IsWhitespace(text[done])) {
      ++done;
    }
  }
  append_between(text.substr(done));
}

Ids Joined(const Ids& first, const Ids& second, const Ids& third) {
  Ids all = first;
  all.insert(all.end(), second.begin(), second.end());
  all.insert(all.end(), third.begin(), third.end());
  return all;
}

}  // namespace

absl::StatusOr<Tokens> Tokenize(const Tokenizer& tokenizer,
                                std::string_view text) {
  const absl::StatusOr<std::u32string> characters = DecodeUtf8(text);
  if (!characters.ok()) return characters.status();
  Ids ids;
  SplitAtAdded(tokenizer.raw_added, *characters, ids, [&](auto raw) {
    SplitAtAdded(tokenizer.normalized_added,
                 Normalize(raw, tokenizer.normalization), ids,
                 [&](auto words) { AppendWords(tokenizer, words, ids); });
  });

  const Tokens& before = tokenizer.before;
  const Tokens& after = tokenizer.after;
  const size_t length = before.ids.size() + ids.size() + after.ids.size();
  if (!tokenizer.max_length && length > kMaxUntruncatedTokens) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The text has ", length, " tokens, and the tokenizer does not ",
        "truncate. Give --max_length, such as 512 for BERT"));
  }
  if (tokenizer.max_length && length > *tokenizer.max_length) {
    const size_t excess = length - *tokenizer.max_length;
    const auto cut =
        tokenizer.truncates_left ? ids.begin() : ids.end() - excess;
    ids.erase(cut, cut + excess);
  }
  return Tokens{.ids = Joined(before.ids, ids, after.ids),
                .type_ids = Joined(before.type_ids,
                                   Ids(ids.size(), tokenizer.text_type_id),
                                   after.type_ids)};
}

}  // namespace onnx_batch
