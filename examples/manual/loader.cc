// The code in docs/loader.md that is not from demos/data_loader.cc.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "tine/tine.h"

namespace {

struct Names {
  static absl::StatusOr<Names> Pack(const std::vector<std::string>& names) {
    std::vector<uint8_t> text;
    std::vector<int64_t> starts = {0};
    for (const std::string& name : names) {
      text.insert(text.end(), name.begin(), name.end());
      starts.push_back(std::ssize(text));
    }
    TINE_ASSIGN_OR_RETURN(
        auto all, tine::Tensor::FromValues<uint8_t>({std::ssize(text)}, text));
    TINE_ASSIGN_OR_RETURN(auto at, tine::Tensor::FromValues<int64_t>(
                                       {std::ssize(starts)}, starts));
    return Names{all, at};
  }

  size_t size() const { return starts.size() - 1; }
  std::string_view operator[](size_t index) const {
    const auto at = *starts.values<const int64_t>();
    return {static_cast<const char*>(text.raw_data()) + at[index],
            static_cast<size_t>(at[index + 1] - at[index])};
  }

  tine::Tensor text;
  tine::Tensor starts;
  static constexpr auto kTineFields = std::tuple(&Names::text, &Names::starts);
};

struct Files {
  size_t size() const { return names.size(); }
  std::string Get(size_t index) const { return std::string(names[index]); }

  Names names;
  static constexpr auto kTineFields = std::tuple(&Files::names);
};

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  const std::vector<std::string> names = {"cat.jpg", "", "dogs/rex.png"};
  auto loader = tine::LaunchLoader({}, {.workers = 2, .batch_size = 0},
                                   Files{Names::Pack(names).value()});
  std::vector<std::string> loaded;
  for (auto& name : loader.value().Epoch(0)) loaded.push_back(name.value());
  return loaded == names ? 0 : 1;
}
