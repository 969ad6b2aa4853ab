// An input is a tokenizer.json, a zero byte and a text. Any tokenizer that is
// accepted must give any text tokens within its limit, or refuse it.

#include <string>
#include <string_view>
#include <vector>

#include "tine/examples/jobs/onnx_batch/text/tokenizer.h"
#include "tine/tests/fuzz/fuzz_target.h"

using tine::fuzz::Require;

std::vector<std::string> tine::fuzz::Seeds() {
  const std::string start = R"({"pre_tokenizer":{"type":"BertPreTokenizer"},
"model":{"unk_token":"?","continuing_subword_prefix":"#",
"max_input_chars_per_word":9,"vocab":{"?":0,"a":1,"#b":2,"世":3,"#":4}},)";
  const char* const endings[] = {
      R"("normalizer":{"type":"BertNormalizer","clean_text":true,
"handle_chinese_chars":true,"strip_accents":null,"lowercase":true}})",
      R"("added_tokens":[{"content":" a","single_word":false,"lstrip":true,
"rstrip":true,"normalized":false},{"content":"b","single_word":true,
"lstrip":false,"rstrip":false,"normalized":true}],"padding":{"pad_id":1}})",
      R"("truncation":{"max_length":4,"strategy":"OnlyFirst","direction":"Left"},
"post_processor":{"type":"BertProcessing","cls":["",5],"sep":["",6]}})",
      R"("post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":
{"id":"s","type_id":0}},{"Sequence":{"type_id":1}}],"special_tokens":{"s":
{"ids":[5]}}}})"};
  std::vector<std::string> seeds;
  for (const char* ending : endings) {
    seeds.push_back(start + ending + '\0' +
                    "Abb  a  a,b İ 世界 한 a\u0301\u0323\U0001D165b\t\u200B👍");
  }
  return seeds;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const size_t end = input.find('\0');
  if (end == input.npos) return 0;
  const auto tokenizer = onnx_batch::ParseTokenizer(input.substr(0, end));
  if (!tokenizer.ok()) return 0;
  const auto tokens = onnx_batch::Tokenize(*tokenizer, input.substr(end + 1));
  if (!tokens.ok()) return 0;
  Require(tokens->ids.size() == tokens->type_ids.size());
  Require(tokens->ids.size() <=
          tokenizer->max_length.value_or(onnx_batch::kMaxUntruncatedTokens));
  for (const int64_t id : tokens->ids) Require(id >= 0);
  return 0;
}
