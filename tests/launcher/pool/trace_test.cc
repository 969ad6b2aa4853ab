// TINE_TRACE: what the timeline holds, and that its file stays whole.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "nlohmann/json.hpp"
#include "tine/launcher/internal/trace/trace_file.h"
#include "tine/tests/launcher/pool/tasks.h"
#include "tine/tine.h"

namespace tine {
namespace {

using Code = absl::StatusCode;
using Json = nlohmann::json;
using test::Fails;
using test::kPatience;
using testing::HasSubstr;

TINE_TEST_SUITE(TraceTest);

// Sets TINE_TRACE for as long as it lives.
struct Tracing {
  explicit Tracing(std::string file = test::MakeFolder() / "trace.json")
      : path(std::move(file)) {
    setenv("TINE_TRACE", path.c_str(), 1);
  }
  ~Tracing() { unsetenv("TINE_TRACE"); }

  std::string path;
};

// Throws unless the file is strictly valid JSON.
Json Read(const std::string& path) { return Json::parse(test::ReadFile(path)); }

std::vector<Json> Where(const Json& trace, const char* key, const Json& value) {
  std::vector<Json> events;
  for (const Json& event : trace) {
    if (event.value(key, Json()) == value) events.push_back(event);
  }
  return events;
}

double End(const Json& span) {
  return span["ts"].get<double>() + span["dur"].get<double>();
}

// Kills its worker the first time that `x` is 700.
int DieOnce(int x, const std::string& marker) {
  if (x == 700 && !std::filesystem::exists(marker)) {
    test::WriteFile(marker, "");
    Die();
  }
  return x;
}

std::vector<int> Echo(std::vector<int> items) { return items; }

TEST_P(TraceTest, HasEachAttemptOnceAfterACrashAndATimeout) {
  const Tracing tracing;
  auto pool = LaunchPool(context(), {.workers = 2}).value();
  // What each task is called, and what the trace should call it.
  const std::map<std::string, std::string> names = {
      {"\"quoted\" \\ ],", "\"quoted\" \\ ],"},
      {std::string("a\n\0\x1b", 4), std::string("a\n\0\x1b", 4)},
      {"caf\xc3\xa9 \xe2\x80\xa8", "caf\xc3\xa9 \xe2\x80\xa8"},
      {"bad \xff\xc3", "bad \\xff\\xc3"},
      {std::string(9000, '\1'), std::string(500, '\1') + "..."}};
  for (const auto& [name, shown] : names) {
    EXPECT_OK(
        pool.Submit({.name = name, .worker = 1}, &Square, 2).Get(kPatience));
  }
  EXPECT_TRUE(
      Fails(pool.Submit({.name = "killed", .worker = 0}, &Die).Get(kPatience),
            Code::kAborted));
  const Board board = Board::Make();
  Future<void> stuck = pool.Submit({.name = "cancelled"}, &Stick, board, 0);
  board.Await(0);
  stuck.Cancel();
  EXPECT_TRUE(
      Fails(pool.Submit({.timeout = absl::Milliseconds(20), .name = "late"},
                        &Stick, board, 1)
                .Get(kPatience),
            Code::kDeadlineExceeded));
  std::vector<int> items(3000);
  std::iota(items.begin(), items.end(), 0);
  for (const auto& each : pool.Map({.task = {.retries = 1, .name = "mapped"}},
                                   &DieOnce, items, tracing.path + ".died")) {
    EXPECT_OK(each);
  }
  items.resize(50);
  auto echo = pool.Batched(&Echo, {.max_batch = 8});
  for (const auto& each : echo.Map({.task = {.name = "batched"}}, items)) {
    EXPECT_OK(each);
  }
  ASSERT_OK(pool.Close(kPatience));

  const Json trace = Read(tracing.path);
  std::map<int, int> rows;
  for (const Json& row : Where(trace, "name", "thread_name")) {
    rows[row["args"]["name"] == "worker 0" ? 0 : 1] = row["tid"];
  }
  for (const auto& [name, shown] : names) {
    const std::vector<Json> found = Where(trace, "name", shown);
    ASSERT_EQ(found.size(), 1) << shown;
    EXPECT_EQ(found[0]["tid"], rows[1]);
    EXPECT_EQ(found[0]["args"]["outcome"], "ok");
  }
  const Json killed = Where(trace, "name", "killed").at(0);
  EXPECT_EQ(killed["tid"], rows[0]);
  EXPECT_EQ(killed["args"]["outcome"], "unfinished");
  EXPECT_EQ(Where(trace, "name", "cancelled").size(), 1);
  EXPECT_EQ(Where(trace, "name", "mapped").size(), 3001);
  EXPECT_EQ(Where(trace, "name", "batched").size(), 50);
  EXPECT_EQ(Where(trace, "name", "timeout").size(), 1);
  const std::vector<Json> crashes = Where(trace, "name", "crash");
  ASSERT_EQ(crashes.size(), 2);
  EXPECT_THAT(crashes[0]["args"]["cause"].get<std::string>(),
              HasSubstr("SIGKILL"));
  EXPECT_EQ(Where(trace, "name", "start").size(),
            pool.counters().workers_started);
  EXPECT_EQ(Where(trace, "name", "queue").back()["args"]["tasks"], 0);

  std::map<int, int> attempts;
  std::map<int, double> busy_until;
  for (const Json& task : Where(trace, "cat", "task")) {
    ++attempts[task["args"]["id"]];
    EXPECT_GE(task["ts"].get<double>() + 0.01, busy_until[task["tid"]]);
    busy_until[task["tid"]] = End(task);
  }
  // A worker that is slow to wake may be killed before it starts its task.
  if (Where(trace, "name", "late").empty()) attempts[5 + 3] = 1;
  EXPECT_EQ(attempts.size(), 5 + 3 + 3000 + 50);
  EXPECT_EQ(attempts.rbegin()->first, attempts.size());
  EXPECT_EQ(std::ranges::count_if(
                attempts, [](const auto& each) { return each.second != 1; }),
            1);
}

TEST_P(TraceTest, ShowsSetupQueueAndBytes) {
  const Tracing tracing;
  const Board board = Board::Make();
  auto pool = LaunchPool(
                  context(), {.workers = 1},
                  [](const Board& b) {
                    ++b[0];
                    return b.Await(1);
                  },
                  board)
                  .value();
  const auto copy = [](const Tensor& tensor) { return tensor.Clone(); };
  constexpr int kBytes = 1 << 20;
  auto first = pool.Submit(+copy, Tensor::Zeros({kBytes / 4}).value());
  auto second =
      pool.Submit(+copy, Tensor::Zeros({kBytes / 4}, {.shared = true}).value());
  board.Await(0);
  usleep(2000);
  board[1] = 1;
  ASSERT_OK(pool.Close(kPatience));

  const Json trace = Read(tracing.path);
  const Json setup = Where(trace, "name", "setup").at(0);
  EXPECT_GE(setup["dur"], 2000);
  EXPECT_LE(End(setup), Where(trace, "cat", "task").at(0)["ts"]);
  std::vector<int> depths;
  for (const Json& sample : Where(trace, "name", "queue")) {
    depths.push_back(sample["args"]["tasks"]);
  }
  EXPECT_THAT(depths, testing::ElementsAre(0, 1, 2, 1, 0));
  const Json bytes = Where(trace, "name", "bytes").back()["args"];
  EXPECT_NEAR(bytes["copied"], 3 * kBytes, 8192);
  EXPECT_NEAR(bytes["shared"], kBytes, 8192);
}

absl::Status AbortWhenAskedToStop(const Board& board) {
  TINE_RETURN_IF_ERROR(HandleStopRequests());
  ++board[0];
  if (test::Eventually(&StopRequested)) std::abort();
  return absl::OkStatus();
}

TEST_P(TraceTest, TellsATimeoutWithAStackFromAFaultInAStop) {
  const Tracing tracing;
  const Board board = Board::Make();
  auto pool =
      LaunchPool(context({.limits = {{RLIMIT_CORE, 0}}, .stack_traces = true}),
                 {.workers = 1})
          .value();
  const TaskOptions late{.timeout = absl::Milliseconds(50), .name = "late"};
  EXPECT_TRUE(Fails(pool.Submit(late, &Stick, board, 1).Get(kPatience),
                    Code::kDeadlineExceeded));
  pool.Submit({.name = "faulty"}, &AbortWhenAskedToStop, board);
  board.Await(0);
  ASSERT_OK(pool.Stop(kPatience));

  const Json trace = Read(tracing.path);
  // A worker that is slow to wake may be killed before it starts its task.
  const size_t fewest = board[1] > 0 ? 1 : 0;
  EXPECT_THAT(Where(trace, "name", "late").size(), testing::AnyOf(fewest, 1));
  EXPECT_EQ(Where(trace, "name", "timeout").size(), 1);
  EXPECT_EQ(Where(trace, "name", "faulty").size(), 1);
  const std::vector<Json> crashes = Where(trace, "name", "crash");
  ASSERT_EQ(crashes.size(), 1);
  EXPECT_THAT(crashes[0]["args"]["cause"].get<std::string>(),
              HasSubstr("SIGABRT"));
}

// Runs a pool, and dies without closing it.
void RunPoolAndDie(StartMethod method) {
  auto pool = LaunchPool({.start_method = method}, {.workers = 1}).value();
  pool.Submit({.name = "inner"}, &Square, 2).Get(kPatience).value();
  Die();
}

TEST_P(TraceTest, AChildsPoolHasItsOwnFileWhichSurvivesItsDeath) {
  const Tracing tracing;
  auto early = Launch(context(), &RunPoolAndDie, GetParam());
  EXPECT_TRUE(Fails(early->Join(kPatience), Code::kAborted));
  EXPECT_FALSE(std::filesystem::exists(tracing.path));

  auto pool = LaunchPool(context(), {.workers = 1}).value();
  const pid_t worker = pool.Submit(&Pid).Get(kPatience).value();
  EXPECT_TRUE(Fails(pool.Submit(&RunPoolAndDie, GetParam()).Get(kPatience),
                    Code::kAborted));
  ASSERT_OK(pool.Close(kPatience));
  EXPECT_EQ(Where(Read(tracing.path), "name", "task").size(), 2);
  for (const pid_t pid : {early->pid(), worker}) {
    const Json trace = Read(absl::StrCat(tracing.path, ".", pid));
    EXPECT_EQ(Where(trace, "name", "inner").size(), 1);
  }
}

TEST_P(TraceTest, APathThatCannotBeWrittenFailsTheLaunch) {
  {
    const Tracing tracing(test::MakeFolder() / "missing" / "trace.json");
    const auto pool = LaunchPool(context(), {.workers = 1});
    EXPECT_TRUE(Fails(pool, Code::kNotFound, tracing.path));
    EXPECT_TRUE(Fails(pool, Code::kNotFound, "TINE_TRACE"));
  }
  const Tracing tracing("/dev/null");
  EXPECT_TRUE(Fails(LaunchPool(context(), {.workers = 1}),
                    Code::kInvalidArgument, "not a plain file"));
}

TEST(TraceFileTest, AFileThatIsInUseIsLeftAlone) {
  const Tracing tracing;
  auto other = internal::TraceFile::Create(tracing.path, 1 << 20).value();
  other.Add(R"({"name":"theirs"})");
  other.Flush();
  EXPECT_OK(LaunchPool({}, {.workers = 1})->Close(kPatience));
  EXPECT_EQ(Read(tracing.path).back()["name"], "theirs");
  EXPECT_GT(Read(absl::StrCat(tracing.path, ".", getpid())).size(), 2);
}

TEST(TraceFileTest, EndsWithAMarkAtItsLimitAndCanBeCutAtAnyPage) {
  const std::string path = test::MakeFolder() / "trace.json";
  constexpr size_t kLimit = 100'000;
  auto file = internal::TraceFile::Create(path, kLimit).value();
  for (int i = 0; i < 200; ++i) {
    file.Add(
        absl::StrCat(R"({"name":")", std::string(i * 397 % 3900, 'x'), "\"}"));
    if (i % 3 == 0) file.Flush();
  }
  const std::string text = test::ReadFile(path);
  EXPECT_LE(text.size(), kLimit);
  const Json trace = Json::parse(text);
  EXPECT_EQ(trace.back()["name"], "trace ends");
  EXPECT_EQ(Where(trace, "name", "trace ends").size(), 1);
  for (size_t cut = 4096; cut < text.size(); cut += 4096) {
    EXPECT_TRUE(Json::accept(text.substr(0, cut) + "]")) << cut;
  }
}

}  // namespace
}  // namespace tine
