// Usage: tokenize TOKENIZER_JSON < TEXTS
//
// Reads one JSON string a line. For each it prints [ids, type_ids], or the
// error as a JSON string. tokenizer_test.py compares that with `tokenizers`.

#include <iostream>
#include <string>

#include "nlohmann/json.hpp"
#include "tine/examples/jobs/onnx_batch/text/tokenizer.h"

int main(int argc, char** argv) {
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  const auto tokenizer = onnx_batch::ReadTokenizer(argc == 2 ? argv[1] : "");
  if (!tokenizer.ok()) {
    std::cerr << tokenizer.status().message() << "\n";
    return 1;
  }
  for (std::string line; std::getline(std::cin, line);) {
    const std::string text = nlohmann::json::parse(line);
    const auto tokens = onnx_batch::Tokenize(*tokenizer, text);
    std::cout << (tokens.ok()
                      ? nlohmann::json::array({tokens->ids, tokens->type_ids})
                      : nlohmann::json(tokens.status().message()))
              << "\n";
  }
}
