// Passes one million short rows, and then ten million, through a function that
// returns them. Prints each job's time and its parent's peak memory.
//
//   tools/bazel run //tests/table:rows_bench -- [OUTPUT_EXTENSION [BATCH_SIZE]]

#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tine/launcher/table/table_job.h"
#include "tine/tine.h"

namespace {

namespace fs = std::filesystem;
using Rows = std::shared_ptr<arrow::RecordBatch>;

void WriteInput(const fs::path& path, int64_t rows) {
  std::ofstream file(path);
  file << "id,text\n";
  for (int64_t i = 0; i < rows; ++i) {
    file << absl::StrCat(i, ",this is row ", i * 7919, "\n");
  }
}

// Runs in a process of its own, and gives that one's peak resident size in KiB.
absl::StatusOr<int64_t> RunJob(const fs::path& input, const fs::path& output,
                               int batch_size) {
  const absl::StatusOr<tine::BatchReport> report = tine::RunTableJob(
      {},
      {.inputs = input,
       .output = output,
       .settings = {{"function", "copy"}},
       .batch_size = batch_size,
       .pool = {.workers = 2},
       .show_progress = false,
       .id_column = "id",
       .columns = {"text"}},
      [](Rows rows) { return rows; }, [] {});
  if (!report.ok()) return report.status();
  if (report->failed > 0) return absl::InternalError("Some rows failed");
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  const std::string extension = argc > 1 ? argv[1] : "parquet";
  int batch_size = tine::BatchOptions().batch_size;
  if (argc > 3 || (argc == 3 && !absl::SimpleAtoi(argv[2], &batch_size))) {
    std::fputs("usage: rows_bench [parquet|jsonl [BATCH_SIZE]]\n", stderr);
    return 2;
  }
  const fs::path folder =
      fs::temp_directory_path() / absl::StrCat("tine-rows-", getpid());
  double first_seconds = 0;
  for (const int rows : {1'000'000, 10'000'000}) {
    fs::create_directory(folder);
    WriteInput(folder / "in.csv", rows);
    const absl::Time start = absl::Now();
    auto job = tine::Launch({.start_method = tine::StartMethod::kSpawn},
                            &RunJob, folder / "in.csv",
                            folder / ("out." + extension), batch_size);
    const absl::StatusOr<int64_t> peak = job.ok() ? job->Join() : job.status();
    const double seconds = absl::ToDoubleSeconds(absl::Now() - start);
    fs::remove_all(folder);
    if (!peak.ok()) return tine::PrintBatchReport(peak.status());
    if (first_seconds == 0) first_seconds = seconds;
    std::printf("%8d rows: %6.2f s (%4.1f times the first), parent %.0f MiB\n",
                rows, seconds, seconds / first_seconds,
                static_cast<double>(*peak) / 1024);
  }
  return 0;
}
