// The snippets of docs/tables.md. Exits with 0 if the job's output is right.

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "arrow/array/array_binary.h"
#include "arrow/array/builder_primitive.h"
#include "tine/launcher/table/table_job.h"
#include "tine/tine.h"

namespace {

using Rows = std::shared_ptr<arrow::RecordBatch>;

std::string Setup(std::string word) { return word; }

absl::StatusOr<Rows> Search(const std::string& word, const Rows& rows) {
  const auto texts =
      std::dynamic_pointer_cast<arrow::StringArray>(rows->column(0));
  if (!texts) return absl::InvalidArgumentError("The column is not text");
  arrow::BooleanBuilder found;
  if (!found.Reserve(texts->length()).ok()) {
    return absl::ResourceExhaustedError("There is no memory for the results");
  }
  for (const auto text : *texts) {
    found.UnsafeAppend(text && text->find(word) != std::string::npos);
  }
  return arrow::RecordBatch::Make(arrow::schema({{"found", arrow::boolean()}}),
                                  texts->length(), {*found.Finish()});
}

int Run(const std::filesystem::path& folder, const std::string& word) {
  return tine::PrintBatchReport(
      tine::RunTableJob({},
                        {.inputs = folder / "reviews.csv",
                         .output = folder / "found.jsonl",
                         .settings = {{"word", word}},
                         .id_column = "id",
                         .columns = {"text"}},
                        &Search, &Setup, word));
}

}  // namespace

int main(int argc, char** argv) {
  tine::Init(argc, argv);
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() /
      ("tine-tables-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  std::ofstream(folder / "reviews.csv") << "id,text\n0007,A fine kettle\n";
  const int status = Run(folder, "fine");
  std::string line;
  std::getline(std::ifstream(folder / "found.jsonl"), line);
  std::filesystem::remove_all(folder);
  return status == 0 && line == R"({"id":"0007","found":true,"error":null})"
             ? 0
             : 1;
}
