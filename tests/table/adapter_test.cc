#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "arrow/array/array_base.h"
#include "arrow/array/util.h"
#include "arrow/json/from_string.h"
#include "arrow/scalar.h"
#include "arrow/type.h"
#include "gtest/gtest.h"
#include "tine/serialization/adapters/arrow.h"
#include "tine/tests/support/support.h"
#include "tine/tine.h"

namespace tine {
namespace {

using absl::StatusCode;
using test::Fails;
using Rows = std::shared_ptr<arrow::RecordBatch>;

TINE_TEST_SUITE(ArrowTest);

std::shared_ptr<arrow::Array> Column(
    const std::shared_ptr<arrow::DataType>& type, std::string_view json) {
  return arrow::json::ArrayFromJSONString(type, json).ValueOrDie();
}

Rows RowsOf(const arrow::ArrayVector& columns) {
  arrow::FieldVector fields;
  for (const auto& column : columns) {
    fields.push_back(
        arrow::field("c" + std::to_string(fields.size()), column->type()));
  }
  return arrow::RecordBatch::Make(arrow::schema(fields), columns[0]->length(),
                                  columns);
}

Rows Mixed() {
  return RowsOf({Column(arrow::utf8(), R"(["0007", null, "é"])"),
                 Column(arrow::fixed_size_list(arrow::float32(), 2),
                        "[[1, 2], [3, 4], null]"),
                 Column(arrow::list(arrow::int64()), "[[], [1], [2, 3]]"),
                 arrow::json::DictArrayFromJSONString(
                     arrow::dictionary(arrow::int8(), arrow::utf8()),
                     "[1, 0, 1]", R"(["a", "b"])")
                     .ValueOrDie()});
}

Rows Sevens(int64_t count) {
  return RowsOf(
      {arrow::MakeArrayFromScalar(arrow::Int64Scalar(7), count).ValueOrDie()});
}

Rows Echo(Rows rows) { return rows; }

absl::StatusOr<Rows> Echoed(const Context& context, const Rows& rows) {
  auto child = Launch(context, &Echo, rows);
  return child.ok() ? child->Join(test::kPatience) : child.status();
}

TEST_P(ArrowTest, BatchesGoThereAndBack) {
  for (const Rows& rows :
       {Mixed(), Mixed()->Slice(1), Mixed()->Slice(0, 0), Sevens(1 << 20)}) {
    const absl::StatusOr<Rows> back = Echoed(context(), rows);
    ASSERT_OK(back);
    EXPECT_TRUE((*back)->Equals(*rows)) << (*back)->ToString();
  }
  EXPECT_EQ(Echoed(context(), nullptr), absl::StatusOr<Rows>(nullptr));
}

TEST(ArrowCodecTest, TheReceiverReadsInPlace) {
  absl::StatusOr<Tensor> stream = Codec<Rows>::TineGetState(Sevens(100'000));
  ASSERT_OK(stream);
  const auto* begin = static_cast<const int64_t*>(stream->raw_data());
  const int64_t* end = begin + stream->size();
  const absl::StatusOr<Rows> rows =
      Codec<Rows>::TineFromState(*std::move(stream));
  ASSERT_OK(rows);
  const auto* values = (*rows)->column_data(0)->GetValues<int64_t>(1);
  EXPECT_TRUE(values > begin && values + 100'000 <= end);
  EXPECT_EQ(values[99'999], 7);
}

TEST(ArrowCodecTest, ASliceCostsOnlyItsOwnRows) {
  const absl::StatusOr<std::string> bytes =
      Serialize(Sevens(100'000)->Slice(500, 10));
  ASSERT_OK(bytes);
  EXPECT_LT(bytes->size(), 1000);
  const absl::StatusOr<Rows> rows = Deserialize<Rows>(*bytes);
  ASSERT_OK(rows);
  EXPECT_TRUE((*rows)->Equals(*Sevens(10)));
}

TEST(ArrowCodecTest, MalformedBatchesAreRefused) {
  const Rows uneven =
      arrow::RecordBatch::Make(Sevens(3)->schema(), 1000, Sevens(3)->columns());
  EXPECT_TRUE(
      Fails(Serialize(uneven), StatusCode::kInvalidArgument, "malformed"));

  std::string bytes =
      *Serialize(RowsOf({Column(arrow::utf8(), R"(["abc", "de", "f"])")}));
  const int32_t offsets[] = {0, 3, 5, 6};
  const size_t at =
      bytes.find(reinterpret_cast<const char*>(offsets), 0, sizeof(offsets));
  ASSERT_NE(at, std::string::npos);
  bytes[at + 7] = 0x70;  // The second string now starts far past the end.
  EXPECT_TRUE(Fails(Deserialize<Rows>(bytes), StatusCode::kInvalidArgument,
                    "malformed"));
}

}  // namespace
}  // namespace tine
