// The code in docs/values.md.

#include <cstdlib>
#include <string>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tine/tine.h"

struct Model {
  tine::Tensor weight;
  std::string name;
  static constexpr auto kTineFields = std::tuple(&Model::weight, &Model::name);
};

class Percent {
 public:
  int TineGetState() const { return value_; }
  static absl::StatusOr<Percent> TineFromState(int value) {
    if (value < 0 || value > 100) {
      return absl::InvalidArgumentError("A percentage is from 0 to 100");
    }
    return Percent(value);
  }

 private:
  explicit Percent(int value) : value_(value) {}
  int value_;
};

template <>
struct tine::Codec<std::div_t> {
  static std::pair<int, int> TineGetState(const std::div_t& value) {
    return {value.quot, value.rem};
  }
  static std::div_t TineFromState(std::pair<int, int> state) {
    return {.quot = state.first, .rem = state.second};
  }
};

absl::StatusOr<Model> StoreAndLoad(const Model& model) {
  TINE_ASSIGN_OR_RETURN(std::string bytes, tine::Serialize(model));
  return tine::Deserialize<Model>(bytes);
}

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  const Model model{tine::Tensor::Zeros({3, 5}).value(), "tiny"};
  auto child = tine::Launch(
      tine::Context(),
      [](const Model& model, Percent percent) {
        return std::div(static_cast<int>(model.weight.size()),
                        percent.TineGetState());
      },
      tine::Freeze(StoreAndLoad(model).value()).value(),
      Percent::TineFromState(4).value());
  const std::div_t result = child.value().Join().value();
  return result.quot == 3 && result.rem == 3 ? 0 : 1;
}
