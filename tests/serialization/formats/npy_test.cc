#include "tine/serialization/formats/npy.h"

#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tine/tests/serialization/formats/files.h"

namespace tine {
namespace {

using absl::StatusCode;
using Npy = FolderTest;

std::filesystem::path NpyFixture(std::string_view name) {
  return Fixture(absl::StrCat("npy/", name, ".npy"));
}

Tensor Load(std::string_view name) { return ReadNpy(NpyFixture(name)).value(); }

std::string WithHeader(std::string_view header, std::string_view data = "") {
  const std::string version_and_length = {1, 0,
                                          static_cast<char>(header.size()), 0};
  return absl::StrCat("\x93NUMPY", version_and_length, header, data);
}

std::string WithShape(std::string_view shape, std::string_view data = "") {
  return WithHeader(
      absl::StrCat("{'descr':'|u1','fortran_order':False,'shape':", shape, "}"),
      data);
}

TEST_F(Npy, ReadsEveryTypeAndWritesNumPysOwnBytes) {
  for (const char* dtype :
       {"bool", "float16", "float32", "float64", "int8", "int16", "int32",
        "int64", "uint8", "uint16", "uint32", "uint64"}) {
    const std::string bytes = Contents(NpyFixture(dtype));
    ExpectSample(Load(dtype), dtype);
    ExpectSample(ParseNpy(bytes).value(), dtype);
    EXPECT_EQ(EncodeNpy(Load(dtype)).value(), bytes);
  }
}

TEST_F(Npy, EveryVersionAndLayoutReadsTheSame) {
  for (const char* name : {"version2", "version3", "fortran", "big_endian"}) {
    SCOPED_TRACE(name);
    ExpectSample(Load(name), "float32");
    EXPECT_TRUE(Load(name).is_writable() && !Load(name).is_shared());
  }
  ExpectSample(Load("big_endian_fortran"), "int64");
}

TEST_F(Npy, ReadsAndWritesEmptyScalarAndVector) {
  EXPECT_EQ(Load("empty").ToString(), "float32[0, 3]");
  EXPECT_EQ(Load("scalar").ToString(), "float64[]");
  EXPECT_EQ(Doubles(Load("scalar")), std::vector<double>({2.5}));
  EXPECT_EQ(Doubles(Load("vector")), std::vector<double>({-1, 300}));
  for (const char* name : {"empty", "scalar", "vector"}) {
    ASSERT_TRUE(WriteNpy(Path("a.npy"), Load(name)).ok());
    EXPECT_EQ(Contents(Path("a.npy")), Contents(NpyFixture(name)));
  }
}

TEST_F(Npy, ReadsHeadersOfOtherWritersAndOfPython2) {
  for (const char* header :
       {"{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }  \n",
        R"( { "shape" : ( 1 , 2 , ) , "descr":"<u1", "fortran_order":True})"}) {
    const Tensor tensor = ParseNpy(WithHeader(header, "\x05\x06")).value();
    EXPECT_EQ(tensor.ToString(), "uint8[1, 2]");
    EXPECT_EQ(Doubles(tensor), std::vector<double>({5, 6}));
  }
}

TEST_F(Npy, ReadsEachSpellingOfAType) {
  const auto read = [](std::string_view descr) {
    return ParseNpy(WithHeader(absl::StrCat(
        "{u'descr':", descr, ",u'fortran_order':False,u'shape':(0,)}")));
  };
  for (const auto& [descr, dtype] : {std::pair("'float32'", "float32"),
                                     {"u'<f4'", "float32"},
                                     {"b'<i2'", "int16"},
                                     {"'<f'", "float32"},
                                     {"'float'", "float64"},
                                     {"'half'", "float16"},
                                     {"'b'", "int8"},
                                     {"'B'", "uint8"},
                                     {"'?'", "bool"},
                                     {"'bool'", "bool"},
                                     {"'>i'", "int32"},
                                     {"'int'", "int64"},
                                     {"'uint64'", "uint64"}}) {
    EXPECT_EQ(DTypeName(read(descr).value().dtype()), dtype) << descr;
  }
  for (const auto& [descr, reason] : {std::pair("'object'", "an object array"),
                                      {"'complex64'", "complex"},
                                      {"'datetime64[D]'", "of dates"},
                                      {"'float128'", "unsupported"},
                                      {"''", "unsupported"}}) {
    EXPECT_TRUE(
        Refused(read(descr).status(), reason, StatusCode::kUnimplemented));
  }
}

TEST_F(Npy, AnyNonzeroByteBecomesAValidBool) {
  const Tensor tensor = *ParseNpy(
      WithHeader("{'descr':'|b1','fortran_order':False,'shape':(1,)}", "\xff"));
  EXPECT_EQ(*static_cast<const uint8_t*>(tensor.raw_data()), 1);
}

TEST_F(Npy, WritesALargeStridedViewInOrder) {
  std::vector<int32_t> values(3'003'000);
  std::iota(values.begin(), values.end(), 0);
  const Tensor view =
      *Tensor::FromValues<int32_t>({1, 1'001'000, 3}, values)->Transpose(1, 2);
  ASSERT_TRUE(WriteNpy(Path("a.npy"), view).ok());
  const Tensor back = ReadNpy(Path("a.npy")).value();
  EXPECT_EQ(back.ToString(), view.ToString());
  EXPECT_TRUE(*back.ToVector<int32_t>() == *view.ToVector<int32_t>());
}

TEST_F(Npy, AFailedWriteLeavesTheOldFile) {
  Save("a.npy", "old");
  const Tensor tensor = *Tensor::Zeros({1}, {.dtype = DType::kBFloat16});
  EXPECT_TRUE(Refused(WriteNpy(Path("a.npy"), tensor), "no bfloat16",
                      StatusCode::kUnimplemented));
  EXPECT_EQ(Contents(Path("a.npy")), "old");
  EXPECT_EQ(Listing().size(), 1);
}

TEST_F(Npy, NamesTheArraysThatAreNotTensors) {
  for (const auto& [name, reason] : {std::pair("object", "an object array"),
                                     {"structured", "a structured array"},
                                     {"strings", "of strings"},
                                     {"complex", "complex numbers"},
                                     {"dates", "of dates"}}) {
    EXPECT_TRUE(Refused(
        ReadNpy(Fixture(absl::StrCat("refused/", name, ".npy"))).status(),
        reason, StatusCode::kUnimplemented));
  }
  EXPECT_TRUE(Refused(ReadNpy(Fixture("refused/several.npy")).status(),
                      "several arrays"));
}

TEST_F(Npy, EveryCutIsCalledTruncated) {
  for (const char* name : {"float32", "version2"}) {
    const std::string bytes = Contents(NpyFixture(name));
    for (size_t size = 1; size < bytes.size(); ++size) {
      ASSERT_TRUE(Refused(ReadNpy(Save("cut", bytes.substr(0, size))).status(),
                          "truncated"));
    }
  }
}

TEST_F(Npy, RefusesAMalformedHeader) {
  for (const std::string& bytes :
       {WithHeader(""), WithHeader("{}"), WithHeader("{'descr"),
        WithHeader("{'fortran_order': 1}"), WithShape("(-1,)"),
        WithShape("(1.5,)"), WithShape("(1 1)"), WithShape("(,)"),
        WithShape("(99999999999999999999,)"), WithShape("(),'shape':()"),
        WithShape("(),'more':1"), WithShape("()}")}) {
    EXPECT_TRUE(Refused(ParseNpy(bytes).status(), "malformed"));
  }
  EXPECT_TRUE(Refused(ParseNpy(WithShape("(1,)", "ab")).status(), "after"));
  EXPECT_TRUE(Refused(ParseNpy("\x93NUMPY\x04\x01....").status(), "is 4.1"));
}

TEST_F(Npy, RefusesWhatIsPastALimitBeforeAllocating) {
  std::string ones;
  for (int i = 0; i <= kMaxTensorRank; ++i) ones += "1,";
  for (const std::string& bytes :
       {WithShape("(" + ones + ")"), WithShape("(4294967296,4294967296)"),
        std::string("\x93NUMPY\x02\0\xff\xff\xff\xff", 12)}) {
    EXPECT_TRUE(Refused(ParseNpy(bytes).status(), "limit",
                        StatusCode::kResourceExhausted));
  }
  EXPECT_TRUE(
      Refused(ParseNpy(WithShape("(35184372088832,)")).status(), "truncated"));
}

}  // namespace
}  // namespace tine
