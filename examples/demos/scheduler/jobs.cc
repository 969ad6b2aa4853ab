#include "tine/examples/demos/scheduler/jobs.h"

#include <iconv.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <set>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"
#include "tine/tine.h"

namespace scheduler {
namespace {

using Json = nlohmann::json;

constexpr size_t kMostFileBytes = 64 << 20;
constexpr size_t kMostNameBytes = 200;
constexpr int kLargestCount = 1'000'000;

template <typename... Pieces>
absl::Status Mistake(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(
      std::fopen(path.c_str(), "rbe"));
  if (file == nullptr) return absl::ErrnoToStatus(errno, path);
  std::string text;
  std::array<char, 1 << 16> block;
  while (const size_t count =
             std::fread(block.data(), 1, block.size(), file.get())) {
    text.append(block.data(), count);
    if (text.size() > kMostFileBytes) {
      return Mistake(path, " is past the limit of 64 MiB. Split it");
    }
  }
  if (std::ferror(file.get()) != 0) return absl::ErrnoToStatus(errno, path);
  return text;
}

// Converts `text` to UTF-8 if it starts with the byte order mark of UTF-16,
// which is what PowerShell saves.
absl::StatusOr<std::string> FromUtf16IfMarked(const std::string& path,
                                              std::string text) {
  if (!text.starts_with("\xff\xfe") && !text.starts_with("\xfe\xff")) {
    return text;
  }
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return Mistake(path,
                   " is UTF-16, for which this system's iconv has no "
                   "converter. Save it as UTF-8");
  }
  std::string utf8(2 * text.size(), '\0');
  char* from = text.data();
  char* to = utf8.data();
  size_t unread = text.size();
  size_t room = utf8.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread > 0) {
    return Mistake(path, " is UTF-16 that is damaged or cut short at byte ",
                   text.size() - unread, ". Save it again");
  }
  utf8.resize(utf8.size() - room);
  return utf8;
}

absl::StatusOr<Json> ParseObject(std::string_view line) {
  // The parser would take it for the end.
  if (line.find('\0') != std::string_view::npos) {
    return Mistake("it holds a zero byte. Save the file as UTF-8 text");
  }
  if (!line.starts_with('{') || !line.ends_with('}')) {
    return Mistake(
        "each job must be one whole JSON object on one line, such "
        R"(as {"command": ["echo", "hello"]})");
  }
  absl::Status status;
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, Json::parse_event_t event, Json& value) {
    if (depth > 2) status.Update(Mistake("no field nests this deeply"));
    if (value.is_string() &&
        value.get_ref<const std::string&>().find('\0') != std::string::npos) {
      status.Update(
          Mistake(R"(a string holds \u0000, which would cut it short)"));
    }
    if (!status.ok()) return false;
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key &&
        !keys.back().insert(value.get<std::string>()).second) {
      status = Mistake(value.dump(), " is given twice");
    }
    return true;
  };
  try {
    Json object = Json::parse(line, check);
    if (status.ok()) return object;
  } catch (const Json::exception& error) {
    // What comes before the colon is the library's own numbering.
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(error.what(), absl::MaxSplits(": ", 1));
    status.Update(Mistake(
        "it is not valid JSON in UTF-8: ",
        (parts.second.empty() ? parts.first : parts.second).substr(0, 200)));
  }
  return status;
}

// Each of these gives false if the value is not of its kind.

bool ReadText(const Json& value, std::string& text) {
  if (!value.is_string()) return false;
  text = value.get<std::string>();
  return true;
}

bool ReadCount(const Json& value, int least, int& count) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  if (number < least || number > kLargestCount ||
      number != std::floor(number)) {
    return false;
  }
  count = static_cast<int>(number);
  return true;
}

bool ReadTimeout(const Json& value, absl::Duration& timeout) {
  if (value.is_number()) {
    timeout = absl::Seconds(value.get<double>());
  } else if (!value.is_string() ||
             !absl::ParseDuration(value.get<std::string>(), &timeout)) {
    return false;
  }
  return timeout > absl::ZeroDuration();
}

bool ReadSize(const Json& value, uint64_t& bytes) {
  tine::ByteSize size;
  std::string error;
  if (!AbslParseFlag(
          value.is_string() ? value.get<std::string>() : value.dump(), &size,
          &error)) {
    return false;
  }
  bytes = size.bytes;
  return bytes >= 1 << 20;
}

bool ReadCommand(const Json& value, std::vector<std::string>& command) {
  if (!value.is_array() || value.empty()) return false;
  for (const Json& argument : value) {
    if (!ReadText(argument, command.emplace_back())) return false;
  }
  return !command[0].empty();
}

bool ReadEnvironment(const Json& value,
                     std::map<std::string, std::string>& environment) {
  if (!value.is_object()) return false;
  for (const auto& [name, text] : value.items()) {
    if (name.empty() || name.find('=') != std::string::npos ||
        !ReadText(text, environment[name])) {
      return false;
    }
  }
  return true;
}

absl::Status ReadField(const std::string& key, const Json& value, Job& job) {
  const auto expect = [&](bool is_right, std::string_view kind) {
    // As tables write a cell that is empty.
    if (is_right || value.is_null()) return absl::OkStatus();
    return Mistake('"' + key, "\" must be ", kind, ", not ",
                   value.dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 80));
  };
  if (key == "name") {
    return expect(
        ReadText(value, job.name) && job.name.size() <= kMostNameBytes,
        "a string of at most 200 bytes");
  }
  if (key == "command") {
    return expect(ReadCommand(value, job.command),
                  R"(a list of strings, such as ["sh", "-c", "a | b"])");
  }
  if (key == "cpus") {
    return expect(ReadCount(value, 1, job.cpus),
                  "a whole number from 1 to a million");
  }
  if (key == "gpus" || key == "retries") {
    return expect(ReadCount(value, 0, key == "gpus" ? job.gpus : job.retries),
                  "a whole number from 0 to a million");
  }
  if (key == "timeout") {
    return expect(ReadTimeout(value, job.timeout),
                  R"(a positive number of seconds, or a time such as "1h30m")");
  }
  if (key == "memory_limit") {
    return expect(ReadSize(value, job.memory_limit),
                  R"(a size of at least 1 MiB, such as "512MiB" or "2G")");
  }
  if (key == "directory") {
    return expect(ReadText(value, job.directory), "a string");
  }
  if (key == "environment") {
    return expect(ReadEnvironment(value, job.environment),
                  R"(an object of strings, such as {"SEED": "1"})");
  }
  return Mistake("there is no field \"", key.substr(0, 80),
                 "\". A job has name, command, cpus, gpus, timeout, retries, "
                 "directory, environment and memory_limit");
}

absl::Status ReadJob(std::string_view line, Job& job) {
  TINE_ASSIGN_OR_RETURN(const Json object, ParseObject(line));
  for (const auto& [key, value] : object.items()) {
    TINE_RETURN_IF_ERROR(ReadField(key, value, job));
  }
  if (job.command.empty()) return Mistake(R"(the job has no "command")");
  if (job.environment.contains("CUDA_VISIBLE_DEVICES")) {
    return Mistake(
        R"(CUDA_VISIBLE_DEVICES is the scheduler's to set. Use "gpus")");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Job>> ReadJobs(const std::string& path) {
  absl::StatusOr<std::string> file = ReadFile(path);
  if (file.ok()) file = FromUtf16IfMarked(path, *std::move(file));
  if (!file.ok()) return file.status();
  const std::string text =
      absl::StrReplaceAll(*file, {{"\r\n", "\n"}, {"\r", "\n"}});

  std::vector<Job> jobs;
  std::map<std::string, size_t> line_of_name;
  size_t number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    // On any line, since files get joined.
    absl::ConsumePrefix(&line, "\xef\xbb\xbf");
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#') || line.starts_with("//")) {
      continue;
    }
    Job& job = jobs.emplace_back(Job{.line = number});
    absl::Status status = ReadJob(line, job);
    if (job.name.empty()) job.name = absl::StrCat("job-", jobs.size());
    if (const auto [first, is_new] = line_of_name.emplace(job.name, number);
        !is_new) {
      status.Update(Mistake("line ", first->second, " has the name \"",
                            job.name, "\" too. Give each job its own"));
    }
    if (!status.ok()) return Mistake(path, ":", number, ": ", status.message());
  }
  if (jobs.empty()) return Mistake(path, " holds no jobs");
  return jobs;
}

std::string ToJson(const Job& job) {
  Json object = {{"name", job.name},
                 {"command", job.command},
                 {"cpus", job.cpus},
                 {"gpus", job.gpus},
                 {"timeout", absl::FormatDuration(job.timeout)},
                 {"retries", job.retries},
                 {"directory", job.directory},
                 {"environment", job.environment}};
  if (job.memory_limit != 0) object["memory_limit"] = job.memory_limit;
  return object.dump(-1, ' ', /*ensure_ascii=*/true);
}

}  // namespace scheduler
