// The snippets of docs/start-methods.md and docs/processes.md.

#include <sys/resource.h>

#include <cstdlib>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "tine/tine.h"

namespace {

int Square(int x) { return x * x; }

absl::StatusOr<int> SquareBySpawn() {
  const tine::Context context{.start_method = tine::StartMethod::kSpawn};
  TINE_ASSIGN_OR_RETURN(tine::Process<int> child,
                        tine::Launch(context, &Square, 7));
  return child.Join();
}

const std::vector<int>* table = nullptr;

void LoadTable(int size) { table = new std::vector<int>(size, 1); }

absl::StatusOr<int> LookUpInPreloadedTable(const tine::Context& context) {
  TINE_ASSIGN_OR_RETURN(auto server,
                        tine::LaunchForkServer(context, &LoadTable, 1000));
  TINE_ASSIGN_OR_RETURN(
      auto child, tine::Launch(server.context(), [] { return table->back(); }));
  return child.Join();
}

absl::StatusOr<std::string> RunWithLimits() {
  const tine::Context context{
      .process = {.environment = {{"LC_ALL", "C"}, {"DISPLAY", std::nullopt}},
                  .directory = "/",
                  .limits = {{.resource = RLIMIT_CPU, .soft = 60}},
                  .standard_output = tine::Stdio::Capture()}};
  TINE_ASSIGN_OR_RETURN(auto command, tine::LaunchCommand(context, {"pwd"}));
  TINE_RETURN_IF_ERROR(command.Join(absl::Minutes(1)));
  return command.captured_output().text;
}

absl::StatusOr<std::string> Sorted(const std::string& lines) {
  const tine::Context context{
      .process = {.standard_input = tine::Stdio::Pipe(),
                  .standard_output = tine::Stdio::Pipe()}};
  TINE_ASSIGN_OR_RETURN(auto sort, tine::LaunchCommand(context, {"sort"}));
  TINE_ASSIGN_OR_RETURN(const tine::PipedText text, sort.Communicate(lines));
  TINE_RETURN_IF_ERROR(sort.Join());
  return text.output;
}

absl::StatusOr<int> CountUntilAsked(const tine::Event& counting) {
  TINE_RETURN_IF_ERROR(tine::HandleStopRequests());
  TINE_RETURN_IF_ERROR(counting.Set());
  int steps = 1;
  for (; !tine::StopRequested(); ++steps) absl::SleepFor(absl::Milliseconds(1));
  return steps;
}

absl::StatusOr<int> StopGracefully(const tine::Context& context) {
  TINE_ASSIGN_OR_RETURN(const tine::Event counting, tine::MakeEvent());
  TINE_ASSIGN_OR_RETURN(auto child,
                        tine::Launch(context, &CountUntilAsked, counting));
  TINE_RETURN_IF_ERROR(counting.Wait(absl::Minutes(1)));
  TINE_RETURN_IF_ERROR(child.Stop(absl::Seconds(30)));
  return child.Join();  // The steps that it had made.
}

// Each rank writes its own element, then reads its neighbour's.
absl::StatusOr<float> Exchange(tine::Rank rank, const tine::Tensor& shared,
                               const tine::Barrier& barrier) {
  TINE_ASSIGN_OR_RETURN(const auto values, shared.values<float>());
  values[rank.index] = static_cast<float>(rank.index);
  TINE_RETURN_IF_ERROR(barrier.Wait());
  return values[(rank.index + 1) % rank.size];
}

absl::StatusOr<std::vector<float>> RunRanks(const tine::Context& context) {
  TINE_ASSIGN_OR_RETURN(const auto shared,
                        tine::Tensor::Zeros({4}, {.shared = true}));
  TINE_ASSIGN_OR_RETURN(const auto barrier, tine::MakeBarrier(4));
  TINE_ASSIGN_OR_RETURN(
      auto group, tine::LaunchGroup(context, 4, &Exchange, shared, barrier));
  return group.Join();  // 1, 2, 3, 0
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  const bool right = SquareBySpawn().value() == 49 &&
                     LookUpInPreloadedTable({}).value() == 1 &&
                     RunWithLimits().value() == "/\n" &&
                     Sorted("b\na\n").value() == "a\nb\n" &&
                     StopGracefully({}).value() > 0 &&
                     RunRanks({}).value() == std::vector<float>{1, 2, 3, 0};
  if (!right) std::cerr << "A result is not what the manual says\n";
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
