#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "arrow/record_batch.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/internal/json/quote.h"
#include "tine/launcher/table/internal/write/json_cell.h"
#include "tine/launcher/table/internal/write/writer.h"

namespace tine::internal::table {
namespace {

class JsonLinesWriter final : public TableWriter {
 public:
  explicit JsonLinesWriter(AtomicFile& file) : file_(file) {}

  absl::Status Write(const BatchPtr& rows) override {
    std::vector<std::string> keys;
    for (const std::string& name : rows->ColumnNames()) {
      keys.push_back((keys.empty() ? "{" : ",") + QuoteJson(name) + ":");
    }
    const arrow::ArrayVector& columns = rows->columns();
    std::string line;
    for (int64_t row = 0; row < rows->num_rows(); ++row) {
      line.clear();
      for (size_t i = 0; i < columns.size(); ++i) {
        line += keys[i];
        AppendJson(*columns[i], row, line);
      }
      line += "}\n";
      TINE_RETURN_IF_ERROR(file_.Write(line));
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override { return absl::OkStatus(); }

 private:
  AtomicFile& file_;
};

}  // namespace

std::unique_ptr<TableWriter> MakeJsonLinesWriter(AtomicFile& file) {
  return std::make_unique<JsonLinesWriter>(file);
}

}  // namespace tine::internal::table
