#include "tine/launcher/table/internal/record/row_log.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tine/core/os/internal/status.h"
#include "tine/core/tensor/tensor.h"
#include "tine/launcher/batch/internal/io/digest.h"
#include "tine/launcher/batch/internal/record/locks.h"
#include "tine/serialization/adapters/arrow.h"

namespace tine::internal::table {
namespace {

// The low 32 bits choose the shard. Steps of 2^32 over the golden ratio spread
// even a few blocks evenly, whatever the number of shards.
uint64_t BlockKey(RowPlace place) {
  constexpr uint64_t kStep = 2654435769;
  return batch::ShortDigest(place.file) + kStep * (place.row / kBlockRows);
}

std::string NameOf(RowPlace place) {
  return absl::StrCat(place.file, ":", place.row);
}

std::optional<RowPlace> PlaceOf(std::string_view name) {
  const size_t colon = name.rfind(':');
  RowPlace place{.file = name.substr(0, colon)};
  if (colon == name.npos ||
      !absl::SimpleAtoi(name.substr(colon + 1), &place.row) || place.row < 0) {
    return std::nullopt;
  }
  return place;
}

std::string EncodeWords(const void* words, size_t count) {
  return absl::Base64Escape({static_cast<const char*>(words), count * 8});
}

// Empty if `text` is not base64.
template <typename Word>
std::vector<Word> DecodeWords(std::string_view text) {
  std::string bytes;
  if (!absl::Base64Unescape(text, &bytes)) return {};
  std::vector<Word> words(bytes.size() / sizeof(Word));
  bytes.copy(reinterpret_cast<char*>(words.data()),
             words.size() * sizeof(Word));
  return words;
}

}  // namespace

std::string Describe(RowPlace place) {
  return absl::StrCat(place.file, place.file.empty() ? "" : ", ", "row ",
                      place.row + 1);
}

bool IsRowInShard(RowPlace place, Shard shard) {
  return batch::IsKeyInShard(static_cast<uint32_t>(BlockKey(place)), shard);
}

absl::StatusOr<BatchPtr> RowEntry::Results() {
  if (decoded != nullptr) return decoded;
  const auto words =
      std::make_shared<std::vector<int64_t>>(DecodeWords<int64_t>(text));
  TINE_ASSIGN_OR_RETURN(Tensor stream,
                        Tensor::Wrap(words->data(), {std::ssize(*words)},
                                     {.dtype = DType::kInt64, .owner = words}));
  const auto results = Codec<BatchPtr>::TineFromState(std::move(stream));
  if (!results.ok() || *results == nullptr ||
      (*results)->num_rows() != std::ssize(digests)) {
    return absl::DataLossError(
        "The job's record holds results that cannot be read. Delete it, or "
        "choose another output");
  }
  decoded = *results;
  return decoded;
}

absl::Status RowLog::Index(Shard shard) {
  index_.clear();
  TINE_RETURN_IF_ERROR(
      log_.Scan([&](const batch::LogEntry& entry, batch::LogLocation location) {
        const std::optional<RowPlace> place = PlaceOf(entry.name);
        if (place && IsRowInShard(*place, shard)) {
          index_.push_back({BlockKey(*place), location});
        }
      }));
  std::ranges::sort(index_, {}, [](const Indexed& each) {
    return std::tuple(each.block, each.location.part, each.location.offset);
  });
  return absl::OkStatus();
}

absl::StatusOr<RowEntries> RowLog::EntriesNear(RowPlace place) {
  RowEntries entries;
  for (const Indexed& each :
       std::ranges::equal_range(index_, BlockKey(place), {}, &Indexed::block)) {
    TINE_ASSIGN_OR_RETURN(batch::LogEntry line, log_.Read(each.location));
    const std::optional<RowPlace> first = PlaceOf(line.name);
    if (!first || first->file != place.file) continue;
    entries.push_back(std::make_shared<RowEntry>(
        RowEntry{.done = line.done,
                 .first_row = first->row,
                 .digests = DecodeWords<uint64_t>(line.input_fingerprint),
                 .text = std::move(line.result)}));
  }
  return entries;
}

absl::Status RowLog::AddResults(RowPlace first,
                                absl::Span<const uint64_t> digests,
                                const BatchPtr& results) {
  TINE_ASSIGN_OR_RETURN(const Tensor stream,
                        Codec<BatchPtr>::TineGetState(results));
  return log_
      .Append({.done = true,
               .name = NameOf(first),
               .input_fingerprint = EncodeWords(digests.data(), digests.size()),
               .result = EncodeWords(stream.raw_data(), stream.size())})
      .status();
}

absl::Status RowLog::AddFailure(RowPlace place, uint64_t digest,
                                std::string_view message) {
  return log_
      .Append({.name = NameOf(place),
               .input_fingerprint = EncodeWords(&digest, 1),
               .result = Printable(message)})
      .status();
}

}  // namespace tine::internal::table
