#include "tine/launcher/batch/internal/record/identity.h"

#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "nlohmann/json.hpp"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"

namespace tine::internal::batch {
namespace {

using Json = nlohmann::json;

constexpr int kFormat = 1;

std::string SettingOf(const Json& settings, const std::string& name) {
  const auto value = settings.find(name);
  if (value == settings.end() || !value->is_string()) return "not set";
  return absl::StrCat("\"", value->get<std::string>(), "\"");
}

}  // namespace

absl::StatusOr<std::string> DescribeJob(const BatchOptions& options) {
  TINE_ASSIGN_OR_RETURN(std::string digests,
                        DigestOfTensors(options.model_tensors));
  for (const std::filesystem::path& path : options.model_files) {
    TINE_ASSIGN_OR_RETURN(const std::string digest, DigestOfFile(path));
    digests += digest;
  }
  Json settings = Json::object();
  for (const auto& [name, value] : options.settings) {
    // Escaped, since JSON cannot hold just any bytes.
    settings[absl::CEscape(name)] = absl::CEscape(value);
  }
  const Json job = {{"format", kFormat},
                    {"model", DigestOfBytes(digests)},
                    {"settings", std::move(settings)}};
  return job.dump(2) + "\n";
}

absl::StatusOr<std::string> DescribeChange(std::string_view stored,
                                           std::string_view current) {
  Json before = Json::parse(stored, nullptr, /*allow_exceptions=*/false);
  Json now = Json::parse(current);
  if (!before.is_object() || !before["format"].is_number_integer()) {
    return absl::DataLossError("It is damaged");
  }
  if (before["format"] != kFormat) {
    return absl::FailedPreconditionError(
        absl::StrCat("It is in format ", before["format"].dump(),
                     ", and needs a newer tine"));
  }
  std::vector<std::string> changes;
  if (before["model"] != now["model"]) {
    changes.emplace_back("the model differs");
  }
  const Json& old_settings = before["settings"];
  const Json& new_settings = now["settings"];
  const auto compare = [&](const std::string& name) {
    const std::string was = SettingOf(old_settings, name);
    const std::string is = SettingOf(new_settings, name);
    if (was == is) return;
    changes.push_back(absl::StrCat(name, " was ", was, " and is now ", is));
  };
  for (const auto& setting : new_settings.items()) compare(setting.key());
  for (const auto& setting : old_settings.items()) {
    if (!new_settings.contains(setting.key())) compare(setting.key());
  }
  return Printable(absl::StrJoin(changes, "; "));
}

}  // namespace tine::internal::batch
