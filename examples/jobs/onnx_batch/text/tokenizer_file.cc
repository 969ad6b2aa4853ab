// Reads tokenizer.json. A field that is absent or of the wrong type makes the
// JSON library throw, which ParseTokenizer turns into its error.

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "tine/examples/jobs/onnx_batch/text/tokenizer.h"
#include "tine/examples/jobs/onnx_batch/text/unicode.h"

namespace onnx_batch {
namespace {

using Json = nlohmann::json;

absl::Status Malformed(std::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(
      "The tokenizer is not a tokenizer.json as the `tokenizers` package ",
      "saves it: ", absl::CHexEscape(cause.substr(0, 200))));
}

absl::Status Unsupported(std::string_view part, std::string_view kind,
                         std::string_view supported) {
  return absl::UnimplementedError(absl::StrCat(
      "The tokenizer's ", part, " is ", absl::CHexEscape(kind.substr(0, 80)),
      ", and only ", supported, " is supported. Tokenize the text yourself, ",
      "give the token ids in a column named input_ids, and leave out ",
      "--tokenizer"));
}

// Null if the field is absent or null.
const Json* Optional(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::string TypeOf(const Json* part) {
  return part ? part->at("type").get<std::string>() : "absent";
}

// The JSON library's own conversion would accept -1 or 1e300.
int64_t Count(const Json& number) {
  return static_cast<int64_t>(std::min<uint64_t>(
      number.get_ref<const Json::number_unsigned_t&>(), UINT32_MAX));
}

// The JSON library has checked that its strings are UTF-8.
std::u32string Characters(const std::string& text) {
  return DecodeUtf8(text).value();
}

// Older files give their model no type, and its fields tell.
std::string ModelType(const Json& model) {
  if (model.contains("type")) return TypeOf(&model);
  if (model.contains("merges")) return "BPE";
  if (model.at("vocab").is_array()) return "Unigram";
  return model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

absl::Status ReadModel(const Json& model, Tokenizer& tokenizer) {
  if (const std::string type = ModelType(model); type != "WordPiece") {
    return Unsupported("model", type, "WordPiece");
  }
  const std::u32string prefix =
      Characters(model.at("continuing_subword_prefix"));
  for (const auto& [text, id] :
       model.at("vocab").get_ref<const Json::object_t&>()) {
    const std::u32string piece = Characters(text);
    tokenizer.longest_piece = std::max(tokenizer.longest_piece, piece.size());
    tokenizer.first_pieces[piece] = Count(id);
    if (piece.starts_with(prefix)) {
      tokenizer.later_pieces[piece.substr(prefix.size())] = Count(id);
    }
  }
  tokenizer.longest_word = Count(model.at("max_input_chars_per_word"));
  const auto unknown =
      tokenizer.first_pieces.find(Characters(model.at("unk_token")));
  if (unknown == tokenizer.first_pieces.end()) {
    return Malformed("its unk_token is not in its vocab");
  }
  tokenizer.unknown_id = unknown->second;
  return absl::OkStatus();
}

absl::Status ReadNormalizer(const Json* normalizer, Tokenizer& tokenizer) {
  if (normalizer == nullptr) return absl::OkStatus();
  if (const std::string type = TypeOf(normalizer); type != "BertNormalizer") {
    return Unsupported("normalizer", type, "BertNormalizer");
  }
  const Json& lowercase = normalizer->at("lowercase");
  const Json* strip_accents = Optional(*normalizer, "strip_accents");
  tokenizer.normalization = {
      .clean_text = normalizer->at("clean_text"),
      .handle_chinese_chars = normalizer->at("handle_chinese_chars"),
      .strip_accents = (strip_accents ? *strip_accents : lowercase).get<bool>(),
      .lowercase = lowercase};
  return absl::OkStatus();
}

// Call after ReadModel and ReadNormalizer. As `tokenizers` does, this ignores
// the ids in the list: a token has its id in the vocab, or else the next one.
void ReadAddedTokens(const Json& list, Tokenizer& tokenizer) {
  struct Entry {
    int64_t id = 0;
    const Json* fields = nullptr;
  };
  absl::flat_hash_map<std::u32string, Entry> entries;
  auto next_id = static_cast<int64_t>(tokenizer.first_pieces.size());
  for (const Json& fields : list) {
    const std::u32string content = Characters(fields.at("content"));
    if (content.empty()) continue;
    Entry& entry = entries[content];
    if (entry.fields == nullptr) {
      const auto piece = tokenizer.first_pieces.find(content);
      entry.id =
          piece == tokenizer.first_pieces.end() ? next_id++ : piece->second;
    }
    entry.fields = &fields;
  }
  for (const auto& [content, entry] : entries) {
    const bool normalized = entry.fields->at("normalized");
    AddedToken token = {
        .content =
            normalized ? Normalize(content, tokenizer.normalization) : content,
        .id = entry.id,
        .single_word = entry.fields->at("single_word"),
        .lstrip = entry.fields->at("lstrip"),
        .rstrip = entry.fields->at("rstrip")};
    if (token.content.empty()) continue;
    AddedTokens& added =
        normalized ? tokenizer.normalized_added : tokenizer.raw_added;
    added[token.content.front()].push_back(std::move(token));
  }
  for (AddedTokens* added :
       {&tokenizer.raw_added, &tokenizer.normalized_added}) {
    for (auto& [first, tokens] : *added) {
      // Two tokens may be normalized to one string, and the lower id then wins.
      std::ranges::sort(tokens, [](const AddedToken& a, const AddedToken& b) {
        return std::pair(b.content.size(), a.id) <
               std::pair(a.content.size(), b.id);
      });
    }
  }
}

absl::Status ReadTemplate(const Json& processor, Tokenizer& tokenizer) {
  int texts = 0;
  for (const Json& piece : processor.at("single")) {
    if (const Json* text = Optional(piece, "Sequence")) {
      tokenizer.text_type_id = Count(text->at("type_id"));
      ++texts;
      continue;
    }
    const Json& special = piece.at("SpecialToken");
    const std::string name = special.at("id");
    Tokens& side = texts == 0 ? tokenizer.before : tokenizer.after;
    for (const Json& id : processor.at("special_tokens").at(name).at("ids")) {
      side.ids.push_back(Count(id));
      side.type_ids.push_back(Count(special.at("type_id")));
    }
    if (side.ids.size() > kMaxUntruncatedTokens) {
      return Malformed("its template has thousands of special tokens");
    }
  }
  if (texts == 1) return absl::OkStatus();
  return Unsupported("template", absl::StrCat("one with ", texts, " texts"),
                     "one with a single text");
}

absl::Status ReadPostProcessor(const Json* processor, Tokenizer& tokenizer) {
  if (processor == nullptr) return absl::OkStatus();
  const std::string type = TypeOf(processor);
  if (type == "TemplateProcessing") return ReadTemplate(*processor, tokenizer);
  if (type != "BertProcessing" && type != "RobertaProcessing") {
    return Unsupported(
        "post_processor", type,
        "TemplateProcessing, BertProcessing or RobertaProcessing");
  }
  tokenizer.before = {{Count(processor->at("cls").at(1))}, {0}};
  tokenizer.after = {{Count(processor->at("sep").at(1))}, {0}};
  return absl::OkStatus();
}

// Call after ReadPostProcessor.
absl::Status ReadTruncation(const Json* truncation,
                            std::optional<size_t> max_length,
                            Tokenizer& tokenizer) {
  if (truncation != nullptr) {
    if (truncation->at("strategy").get<std::string>() == "OnlySecond") {
      return Unsupported("truncation", "OnlySecond",
                         "LongestFirst or OnlyFirst");
    }
    tokenizer.max_length = Count(truncation->at("max_length"));
    tokenizer.truncates_left = truncation->value("direction", "") == "Left";
  }
  if (max_length) tokenizer.max_length = max_length;
  const size_t special =
      tokenizer.before.ids.size() + tokenizer.after.ids.size();
  if (tokenizer.max_length && *tokenizer.max_length <= special) {
    return absl::InvalidArgumentError(absl::StrCat(
        "A max_length of ", *tokenizer.max_length, " leaves no room for text ",
        "beside ", special, " special tokens. Give a larger --max_length"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tokenizer> ParseTokenizer(std::string_view json,
                                         std::optional<size_t> max_length) try {
  const Json file = Json::parse(json);
  Tokenizer tokenizer;
  absl::Status status = ReadModel(file.at("model"), tokenizer);
  if (!status.ok()) return status;
  status.Update(ReadNormalizer(Optional(file, "normalizer"), tokenizer));
  if (const std::string type = TypeOf(Optional(file, "pre_tokenizer"));
      type != "BertPreTokenizer") {
    status.Update(Unsupported("pre_tokenizer", type, "BertPreTokenizer"));
  }
  status.Update(ReadPostProcessor(Optional(file, "post_processor"), tokenizer));
  status.Update(
      ReadTruncation(Optional(file, "truncation"), max_length, tokenizer));
  if (!status.ok()) return status;
  if (const Json* added = Optional(file, "added_tokens")) {
    ReadAddedTokens(*added, tokenizer);
  }
  if (const Json* padding = Optional(file, "padding")) {
    tokenizer.pad_id = Count(padding->at("pad_id"));
  }
  return tokenizer;
} catch (const Json::exception& error) {
  return Malformed(error.what());
}

absl::StatusOr<Tokenizer> ReadTokenizer(const std::filesystem::path& path,
                                        std::optional<size_t> max_length) {
  const std::string cannot_read =
      "Cannot read the tokenizer " + absl::Utf8SafeCHexEscape(path.string());
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return absl::ErrnoToStatus(error.value(), cannot_read);
  if (size > kMaxTokenizerBytes) {
    return Malformed(
        absl::StrCat("it is larger than ", kMaxTokenizerBytes >> 20, " MiB"));
  }
  std::string json(size, '\0');
  if (!std::ifstream(path).read(json.data(), size)) {
    return absl::ErrnoToStatus(errno, cannot_read);
  }
  return ParseTokenizer(json, max_length);
}

}  // namespace onnx_batch
