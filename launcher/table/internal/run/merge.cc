#include "tine/launcher/table/internal/run/merge.h"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "arrow/array/builder_binary.h"
#include "arrow/array/util.h"
#include "arrow/record_batch.h"
#include "arrow/util/byte_size.h"
#include "tine/core/os/internal/atomic_file.h"
#include "tine/core/os/internal/status.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/io/files.h"
#include "tine/launcher/batch/internal/io/log.h"
#include "tine/launcher/batch/internal/io/output.h"
#include "tine/launcher/batch/internal/record/locks.h"
#include "tine/launcher/batch/internal/run/stop_signals.h"
#include "tine/launcher/table/internal/record/row_cursor.h"
#include "tine/serialization/adapters/internal/arrow_status.h"

namespace tine::internal::table {
namespace {

using Kind = RowState::Kind;
// Rows that have no result, or whose results are consecutive in one entry.
using Run = absl::Span<const RowState>;

absl::Status InputChanged() {
  return absl::AbortedError(
      "The input changed while the job ran. Run the job again, to do the rows "
      "that changed");
}

bool Continues(const RowState& last, const RowState& next) {
  if (last.kind != Kind::kDone) return next.kind != Kind::kDone;
  return next.entry == last.entry && next.index == last.index + 1;
}

enum class Pass { kWhole, kCutShort, kAwaitsShards };

// Gives `take` each run in order, with its first row's index in the chunk,
// until `take` returns false or a row has not been tried.
absl::StatusOr<Pass> ForEachRun(
    const Job& job,
    absl::FunctionRef<absl::StatusOr<bool>(const Segment&, int64_t, Run)>
        take) {
  RowCursor cursor(job.input, job.log);
  while (true) {
    TINE_RETURN_IF_ERROR(batch::CheckStopSignal());
    TINE_ASSIGN_OR_RETURN(const bool more, cursor.Advance());
    if (!more) return Pass::kWhole;
    const Segment& segment = cursor.segment();
    TINE_ASSIGN_OR_RETURN(const std::vector<RowState> states, cursor.States());
    for (const RowState& state : states) {
      if (state.kind != Kind::kUntried) continue;
      if (IsRowInShard(segment.PlaceOf(0), job.shard)) return InputChanged();
      return Pass::kAwaitsShards;
    }
    for (int64_t begin = 0, end = 1; begin < segment.count; begin = end++) {
      while (end < segment.count && Continues(states[end - 1], states[end])) {
        ++end;
      }
      TINE_ASSIGN_OR_RETURN(const bool go_on,
                            take(segment, segment.begin + begin,
                                 Run(states).subspan(begin, end - begin)));
      if (!go_on) return Pass::kCutShort;
    }
  }
}

absl::StatusOr<BatchPtr> ResultsOf(const Job& job, Run run) {
  TINE_ASSIGN_OR_RETURN(const BatchPtr entry, run[0].entry->Results());
  return job.columns.Accept(entry->Slice(run[0].index, std::ssize(run)));
}

// Gathers runs, which are short, into batches that are worth writing.
class OutputRows {
 public:
  OutputRows(const Job& job, const Survey& survey, TableWriter& writer)
      : job_(job), survey_(survey), writer_(writer) {}

  int64_t written() const { return written_; }

  absl::Status Add(const Segment& segment, int64_t index, Run run) {
    if (segment.chunk != chunk_ || errors_.length() >= kChunkRows ||
        bytes_ >= kChunkBytes) {
      TINE_RETURN_IF_ERROR(Flush());
      chunk_ = segment.chunk;
      begin_ = index;
    }
    return run[0].kind == Kind::kDone ? AddResults(run) : AddFailures(run);
  }

  absl::Status Flush() {
    const int64_t count = errors_.length();
    if (count == 0) return absl::OkStatus();
    arrow::FieldVector fields;
    arrow::ArrayVector columns;
    const auto add = [&](const std::string& name, ArrayPtr column) {
      fields.push_back(arrow::field(name, column->type()));
      columns.push_back(std::move(column));
    };
    if (survey_.id_type != nullptr && job_.format != OutputFormat::kNpy) {
      absl::StatusOr<ArrayPtr> ids =
          CastTo(chunk_->rows.ids->Slice(begin_, count), survey_.id_type);
      if (!ids.ok()) {
        return WithContext(ids.status(), "The files' ids differ in type");
      }
      add(job_.input.wanted.id, *std::move(ids));
    }
    if (!results_.empty()) {
      TINE_ASSIGN_OR_RETURN(const BatchPtr results, Concatenate(results_));
      for (int i = 0; i < results->num_columns(); ++i) {
        add(results->column_name(i), results->column(i));
      }
    }
    TINE_ASSIGN_OR_RETURN(ArrayPtr errors, FromArrow(errors_.Finish()));
    add(std::string(kErrorColumn), std::move(errors));
    results_.clear();
    bytes_ = 0;
    written_ += count;
    return writer_.Write(arrow::RecordBatch::Make(
        arrow::schema(std::move(fields)), count, std::move(columns)));
  }

 private:
  absl::Status AddResults(Run run) {
    TINE_ASSIGN_OR_RETURN(results_.emplace_back(), ResultsOf(job_, run));
    bytes_ += std::ssize(run[0].entry->text);
    return FromArrow(errors_.AppendNulls(std::ssize(run)));
  }

  absl::Status AddFailures(Run run) {
    for (const RowState& state : run) {
      TINE_RETURN_IF_ERROR(FromArrow(errors_.Append(
          state.entry ? state.entry->text : Printable(state.error.message()))));
    }
    const auto& schema = job_.columns.schema();
    if (schema == nullptr) return absl::OkStatus();
    arrow::ArrayVector nulls;
    for (const auto& field : schema->fields()) {
      TINE_ASSIGN_OR_RETURN(
          nulls.emplace_back(),
          FromArrow(arrow::MakeArrayOfNull(field->type(), std::ssize(run))));
    }
    results_.push_back(
        arrow::RecordBatch::Make(schema, std::ssize(run), std::move(nulls)));
    // A null in a fixed-size list takes as much room as a value.
    bytes_ += arrow::util::TotalBufferSize(*results_.back());
    return absl::OkStatus();
  }

  const Job& job_;
  const Survey& survey_;
  TableWriter& writer_;
  std::shared_ptr<const Chunk> chunk_;  // Holds the gathered rows' ids.
  int64_t begin_ = 0;                   // Of the gathered rows in `chunk_`.
  arrow::RecordBatchVector results_;
  arrow::StringBuilder errors_;  // One for each gathered row.
  int64_t bytes_ = 0;
  int64_t written_ = 0;
};

// Reads as far as it takes to learn what the output's start must say. That is
// the first result, which gives the columns; but an .npy file's header depends
// on every row.
absl::StatusOr<Pass> LearnLayout(const Job& job, bool& has_failures) {
  return ForEachRun(
      job, [&](const Segment&, int64_t, Run run) -> absl::StatusOr<bool> {
        if (run[0].kind == Kind::kDone) {
          TINE_RETURN_IF_ERROR(ResultsOf(job, run).status());
        } else {
          has_failures = true;
        }
        return job.format == OutputFormat::kNpy || !job.columns.schema();
      });
}

absl::StatusOr<std::unique_ptr<TableWriter>> MakeWriter(const Job& job,
                                                        int64_t rows,
                                                        bool has_failures,
                                                        AtomicFile& file) {
  if (job.format == OutputFormat::kParquet) return MakeParquetWriter(file);
  if (job.format == OutputFormat::kJsonLines) return MakeJsonLinesWriter(file);
  NpyLayout layout = job.columns.npy_layout();
  layout.rows = rows;
  layout.has_nulls |= has_failures;
  return MakeNpyWriter(file, std::move(layout));
}

// The file in the record that has the digest of an output with no results.
std::filesystem::path OnlyErrorsNote(const std::filesystem::path& output) {
  return batch::RecordFolderBeside(output) / "only-errors";
}

}  // namespace

bool HoldsOnlyErrors(const std::filesystem::path& output) {
  std::string noted;
  const auto append = [&](std::string_view piece) { noted.append(piece); };
  if (!batch::ReadPieces(OnlyErrorsNote(output), append).ok()) return false;
  const absl::StatusOr<std::string> digest = batch::DigestOfFile(output);
  return digest.ok() && *digest == noted;
}

absl::StatusOr<bool> MergeIfComplete(const Job& job, const Survey& survey) {
  TINE_RETURN_IF_ERROR(job.log.Index(Shard()));
  bool has_failures = false;
  TINE_ASSIGN_OR_RETURN(Pass pass, LearnLayout(job, has_failures));
  if (pass == Pass::kAwaitsShards) return false;

  const std::string tag =
      batch::PartialTagOfMerge(job.output, batch::FirstKeyOf(job.shard));
  TINE_ASSIGN_OR_RETURN(
      AtomicFile file,
      AtomicFile::Create(job.output, {.sync = true, .partial_tag = tag}));
  TINE_ASSIGN_OR_RETURN(const std::unique_ptr<TableWriter> writer,
                        MakeWriter(job, survey.all_rows, has_failures, file));
  OutputRows rows(job, survey, *writer);
  const auto add = [&](const Segment& segment, int64_t index,
                       Run run) -> absl::StatusOr<bool> {
    TINE_RETURN_IF_ERROR(rows.Add(segment, index, run));
    return true;
  };
  TINE_ASSIGN_OR_RETURN(pass, ForEachRun(job, add));
  if (pass == Pass::kAwaitsShards) return false;
  TINE_RETURN_IF_ERROR(rows.Flush());
  if (rows.written() != survey.all_rows) return InputChanged();
  TINE_RETURN_IF_ERROR(writer->Finish());
  TINE_RETURN_IF_ERROR(std::move(file).Commit());
  if (job.columns.schema() == nullptr) {
    TINE_ASSIGN_OR_RETURN(const std::string digest,
                          batch::DigestOfFile(job.output));
    TINE_RETURN_IF_ERROR(
        WriteFileAtomically(OnlyErrorsNote(job.output), digest));
  }
  return true;
}

}  // namespace tine::internal::table
