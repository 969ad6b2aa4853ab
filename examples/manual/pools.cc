// The code in docs/pools.md, docs/errors.md and docs/from-python.md.

#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tine/tine.h"

namespace {

int Square(int x) { return x * x; }
int Scale(int x, int factor) { return x * factor; }

absl::StatusOr<int> SubmitAndMap(const tine::Context& context) {
  TINE_ASSIGN_OR_RETURN(tine::Pool<> pool,
                        tine::LaunchPool(context, {.workers = 4}));

  tine::Future<int> future = pool.Submit(&Square, 7);
  int sum = 0;
  for (absl::StatusOr<int>& y : pool.Map(&Scale, std::vector{1, 2, 3}, 10)) {
    sum += y.value_or(0);
  }
  return sum + future.Get().value_or(0);  // 109
}

struct Dictionary {
  std::map<std::string, int> words;
};

Dictionary Setup(const std::string& word) { return {{{word, 1}}}; }

bool Knows(const Dictionary& dictionary, const std::string& word) {
  return dictionary.words.contains(word);
}

absl::StatusOr<bool> UseState(const tine::Context& context) {
  TINE_ASSIGN_OR_RETURN(
      auto pool, tine::LaunchPool(context, {.workers = 2}, &Setup, "tine"));
  return pool.Submit(&Knows, "tine").Get();  // true
}

bool TellACrash(const tine::Context& context) {
  auto pool = tine::LaunchPool(context, {.workers = 1});
  if (!pool.ok()) return false;
  const absl::Status status =
      pool->Submit({.timeout = absl::Minutes(1), .retries = 2, .name = "risky"},
                   [] { std::_Exit(3); })
          .Get();
  const auto failure = tine::FailureOf(status);
  return failure && failure->kind == tine::Failure::Kind::kCrashed;
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  const tine::Context context;
  if (SubmitAndMap(context).value_or(0) == 109 &&
      UseState(context).value_or(false) && TellACrash(context)) {
    return 0;
  }
  std::cerr << "A snippet gave the wrong result\n";
  return 1;
}
