#include "tine/launcher/internal/trace/timeline.h"

#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/fork.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/json/quote.h"
#include "tine/launcher/process/internal/child/parent_link.h"

namespace tine::internal {
namespace {

// The group of the counters that cover all pools.
constexpr Track kProgram = {.group = 1, .row = 1};

// It outlasts the pools, so that a later one adds to the same file.
struct Current {
  std::string path;
  std::shared_ptr<Timeline> timeline;
};

// A child inherits TINE_TRACE, and its parent may not have opened the file yet.
// Any other program that inherits it finds the file locked.
absl::StatusOr<TraceFile> CreateOwnFile(const std::string& path) {
  if (ForkGeneration() == 0 && ParentLink::Get().socket() == nullptr) {
    absl::StatusOr<TraceFile> file =
        TraceFile::Create(path, Timeline::kLargestFile);
    if (!absl::IsAlreadyExists(file.status())) return file;
  }
  return TraceFile::Create(absl::StrCat(path, ".", getpid()),
                           Timeline::kLargestFile);
}

std::string Microseconds(TraceTime time) {
  return absl::StrCat(time / 1000, ".",
                      absl::Dec(time % 1000, absl::kZeroPad3));
}

// `more` is further members, each with a comma before it.
std::string Event(std::string_view phase, Track track, std::string_view name,
                  std::string_view more, std::string_view arguments) {
  return absl::StrCat(R"({"ph":")", phase, R"(","name":)", name, R"(,"pid":)",
                      track.group, R"(,"tid":)", track.row, more,
                      R"(,"args":{)", arguments, "}}");
}

}  // namespace

std::string QuoteForTrace(std::string_view text) {
  // An escape takes up to six bytes for one.
  constexpr size_t kLongest = 500;
  static_assert(6 * kLongest + 500 < TraceFile::kLargestEvent);
  if (text.size() <= kLongest) return QuoteJson(text, InvalidByte::kText);
  size_t size = kLongest;
  while (size > kLongest - 3 && (text[size] & 0xc0) == 0x80) --size;
  return QuoteJson(absl::StrCat(text.substr(0, size), "..."),
                   InvalidByte::kText);
}

absl::StatusOr<std::shared_ptr<Timeline>> Timeline::FromEnvironment() {
  // A setuid program must not write where its caller says.
  const char* variable = secure_getenv("TINE_TRACE");
  if (variable == nullptr || *variable == '\0') return nullptr;
  std::string path = variable;
  Current& current = PerProcess<Current>();
  if (current.path == path) return current.timeline;
  absl::StatusOr<TraceFile> file = CreateOwnFile(path);
  if (!file.ok()) {
    return absl::Status(
        file.status().code(),
        absl::StrCat(file.status().message(),
                     ". Set TINE_TRACE to a file that can be written, or unset "
                     "it"));
  }
  current.timeline = std::make_shared<Timeline>(*std::move(file));
  current.path = std::move(path);
  return current.timeline;
}

Timeline::Timeline(TraceFile file)
    : file_(std::move(file)), last_row_(kProgram.row) {
  StartCountingSentBytes();
  Record([this] {
    AddName(kProgram, "process_name", absl::StrCat("process ", getpid()));
    AddCounter(kProgram, R"("bytes")", R"("copied":0,"shared":0)");
  });
}

void Timeline::AddName(Track track, std::string_view kind,
                       std::string_view name) {
  file_.Add(Event("M", track, QuoteForTrace(kind), "",
                  absl::StrCat(R"("name":)", QuoteForTrace(name))));
}

Track Timeline::AddPool() {
  ++last_row_;
  const Track track = {.group = last_row_, .row = last_row_};
  AddName(track, "process_name", absl::StrCat("pool ", ++pools_));
  return track;
}

Track Timeline::AddWorker(Track pool, int index) {
  const Track track = {.group = pool.group, .row = ++last_row_};
  AddName(track, "thread_name", absl::StrCat("worker ", index));
  return track;
}

void Timeline::AddSpan(Track track, std::string_view category,
                       std::string_view name, TraceTime start, TraceTime end,
                       std::string_view arguments) {
  file_.Add(Event(
      "X", track, name,
      absl::StrCat(R"(,"cat":")", category, R"(","ts":)", Microseconds(start),
                   R"(,"dur":)", Microseconds(end - start)),
      arguments));
}

void Timeline::AddInstant(Track track, std::string_view category,
                          std::string_view name, std::string_view arguments) {
  file_.Add(Event("i", track, name,
                  absl::StrCat(R"(,"s":"t","cat":")", category, R"(","ts":)",
                               Microseconds(TraceNow())),
                  arguments));
}

void Timeline::AddCounter(Track track, std::string_view name,
                          std::string_view arguments) {
  file_.Add(Event("C", track, name,
                  absl::StrCat(R"(,"ts":)", Microseconds(TraceNow())),
                  arguments));
}

void Timeline::CountBytes(SentBytes by_worker) {
  by_workers_ = by_workers_ + by_worker;
  const SentBytes total = CountedSentBytes() - before_ + by_workers_;
  if (std::exchange(shown_, total) == total) return;
  AddCounter(kProgram, R"("bytes")",
             absl::StrCat(R"("copied":)", total.copied, R"(,"shared":)",
                          total.shared));
}

}  // namespace tine::internal
