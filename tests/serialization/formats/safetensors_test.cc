#include "tine/serialization/formats/safetensors.h"

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"
#include "tine/core/tensor/internal/access.h"
#include "tine/tests/serialization/formats/files.h"

namespace tine {
namespace {

using absl::StatusCode;
using internal::HandleKind;
using internal::TensorAccess;
using Metadata = std::map<std::string, std::string>;
using Safetensors = FolderTest;

constexpr std::string_view kFirst = "model-00001-of-00002.safetensors";
constexpr std::string_view kSecond = "model-00002-of-00002.safetensors";
constexpr std::string_view kIndex = "model.safetensors.index.json";

std::filesystem::path Example(std::string_view name) {
  return Fixture("safetensors") / name;
}

std::string Json(std::string_view single_quoted) {
  return absl::StrReplaceAll(single_quoted, {{"'", "\""}});
}

std::string WithHeader(std::string_view json, std::string_view data = "") {
  const uint64_t length = json.size();
  return absl::StrCat(
      std::string_view(reinterpret_cast<const char*>(&length), sizeof length),
      Json(json), data);
}

std::string Entry(std::string_view name, std::string_view shape,
                  std::string_view offsets) {
  return absl::StrCat("'", name, "':{'dtype':'U8','shape':", shape,
                      ",'data_offsets':", offsets, "}");
}

void ExpectSamples(const TensorFile& file, size_t count) {
  EXPECT_EQ(file.tensors.size(), count);
  for (const auto& [name, tensor] : file.tensors) ExpectSample(tensor, name);
}

// The kind of each distinct storage, as it would be sent.
std::multiset<HandleKind> Handles(const TensorFile& file) {
  std::set<internal::StoragePtr> storages;
  for (const auto& [name, tensor] : file.tensors) {
    EXPECT_TRUE(tensor.is_shared() && !tensor.is_writable());
    storages.insert(TensorAccess::storage(tensor));
  }
  std::multiset<HandleKind> kinds;
  for (const auto& storage : storages) kinds.insert(storage->Export()->kind);
  return kinds;
}

TEST_F(Safetensors, EveryTypeIsAViewThatTravelsAsTheFile) {
  const TensorFile file = ReadSafetensors(Example("types.safetensors")).value();
  ExpectSamples(file, 15);
  EXPECT_EQ(Handles(file), std::multiset({HandleKind::kFile}));
  const internal::Handle handle =
      TensorAccess::storage(file.tensors.at("bool"))->Export().value();
  EXPECT_TRUE(std::filesystem::equivalent(
      absl::StrCat("/proc/self/fd/", handle.descriptors.at(0)->get()),
      Example("types.safetensors")));
}

TEST_F(Safetensors, UnalignedTensorsShareOneSealedCopy) {
  const TensorFile file = *ReadSafetensors(Example("unaligned.safetensors"));
  ExpectSamples(file, 15);
  EXPECT_EQ(Handles(file),
            std::multiset({HandleKind::kFile, HandleKind::kFrozen}));
}

TEST_F(Safetensors, ParsingCopies) {
  std::string bytes = Contents(Example("unaligned.safetensors"));
  const TensorFile file = ParseSafetensors(bytes).value();
  bytes.assign(bytes.size(), 'x');
  ExpectSamples(file, 15);
  EXPECT_TRUE(file.tensors.at("int8").is_writable());
}

TEST_F(Safetensors, KeepsMetadataOddNamesAndOddShapes) {
  const TensorFile original = *ReadSafetensors(Example("shapes.safetensors"));
  ASSERT_TRUE(WriteSafetensors(Path("a"), original).ok());
  for (const TensorFile& file : {original, *ReadSafetensors(Path("a"))}) {
    EXPECT_EQ(file.metadata, Metadata({{"note", "é \"quoted\"\n"}}));
    EXPECT_EQ(file.tensors.at("empty").ToString(), "float32[0, 3]");
    EXPECT_EQ(file.tensors.at("scalar").ToString(), "float32[]");
    EXPECT_EQ(Doubles(file.tensors.at("scalar")), std::vector<double>({2.5}));
    ExpectSample(file.tensors.at("é \"\\\n"), "int8");
  }
  ExpectSamples(*ReadSafetensors(Example("nothing.safetensors")), 0);
  ASSERT_TRUE(WriteSafetensors(Path("a"), {}).ok());
  ExpectSamples(*ReadSafetensors(Path("a")), 0);
}

TEST_F(Safetensors, TakesNullMetadataUnknownFieldsAndAnyTrueByte) {
  const TensorFile file = *ReadSafetensors(
      Save("a", WithHeader("{'a':{'more':[{'dtype':1}],'data_offsets':[0,1],"
                           "'shape':[1],'dtype':'BOOL'},'__metadata__':null}",
                           "\x07")));
  EXPECT_EQ(*static_cast<const uint8_t*>(file.tensors.at("a").raw_data()), 1);
}

// A tensor "good" of one byte, and a tensor "scale" of two.
std::string WithScale(std::string_view type, std::string_view shape) {
  return WithHeader(
      absl::StrCat("{", Entry("good", "[1]", "[0,1]"), ",'scale':{'dtype':'",
                   type, "','shape':", shape, ",'data_offsets':[1,3]}}"),
      "\x05\x40\x7f");
}

TEST_F(Safetensors, ReadsAndWritesTheNewerFloat8Types) {
  for (const auto& [type, values] :
       std::map<std::string, std::vector<double>>{{"F8_E4M3FNUZ", {1, 240}},
                                                  {"F8_E5M2FNUZ", {1, 57344}},
                                                  {"F8_E8M0", {0x1p-63, 1}}}) {
    const TensorFile file = ParseSafetensors(WithScale(type, "[2]")).value();
    EXPECT_EQ(Doubles(file.tensors.at("scale")), values) << type;
    ASSERT_TRUE(WriteSafetensors(Path("a"), file).ok());
    EXPECT_TRUE(absl::StrContains(Contents(Path("a")), Json("'" + type + "'")));
  }
}

TEST_F(Safetensors, ATensorOfAnUnknownTypeIsListedAndNotLostUnnoticed) {
  const std::string bytes = WithScale("F4", "[2,2]");
  Save("shard", bytes);
  const auto index =
      Save("index", Json("{'weight_map':{'good':'shard','scale':'shard'}}"));
  for (TensorFile file :
       {ParseSafetensors(bytes).value(), ReadSafetensors(Path("shard")).value(),
        ReadSafetensors(index).value()}) {
    EXPECT_EQ(file.tensors.size(), 1);
    EXPECT_EQ(Doubles(file.tensors.at("good")), std::vector<double>({5}));
    EXPECT_EQ(file.metadata, Metadata({{"tine.unread:scale", "F4[2, 2]"}}));
    EXPECT_TRUE(Refused(WriteSafetensors(Path("a"), file),
                        "\"scale\" has the unsupported type \"F4\"",
                        StatusCode::kUnimplemented));
    file.metadata.clear();
    EXPECT_TRUE(WriteSafetensors(Path("a"), file).ok());
  }
  EXPECT_TRUE(
      Refused(ParseSafetensors(bytes.substr(0, bytes.size() - 1)).status(),
              "truncated"));
}

TEST_F(Safetensors, WritesViewsAlignedOverTheFileTheyCameFrom) {
  const auto path = Save("a", Contents(Example("types.safetensors")));
  const TensorFile original = ReadSafetensors(path).value();
  TensorFile views;
  for (const auto& [name, tensor] : original.tensors) {
    views.tensors[name] = *tensor.Select(0, 1)->Select(1, 2);
  }
  ASSERT_TRUE(WriteSafetensors(path, views).ok());
  ExpectSamples(original, 15);
  const TensorFile back = ReadSafetensors(path).value();
  EXPECT_EQ(Handles(back), std::multiset({HandleKind::kFile}));
  for (const auto& [name, view] : views.tensors) {
    EXPECT_EQ(back.tensors.at(name).ToString(), name + "[3]");
    EXPECT_EQ(Doubles(back.tensors.at(name)), Doubles(view));
  }
}

TEST_F(Safetensors, RefusesToWriteWhatNoReaderTakes) {
  const auto write = [&](const TensorFile& file) {
    return WriteSafetensors(Path("a"), file);
  };
  constexpr StatusCode kCode = StatusCode::kInvalidArgument;
  EXPECT_TRUE(
      Refused(write({{{"__metadata__", Tensor()}}}), "reserves", kCode));
  EXPECT_TRUE(Refused(write({{{"\xff", Tensor()}}}), "UTF-8", kCode));
  EXPECT_TRUE(Refused(write({.metadata = {{"a", "\xff"}}}), "UTF-8", kCode));
  EXPECT_TRUE(Listing().empty());
}

TEST_F(Safetensors, HoldsTwoHundredThousandTensorsInOneMapping) {
  constexpr int kCount = 200'000;
  TensorFile file;
  for (int i = 0; i < kCount; ++i) {
    file.tensors[absl::StrCat(i)] = *Tensor::FromValues<int32_t>({1}, {i});
  }
  ASSERT_TRUE(WriteSafetensors(Path("a"), file).ok());
  file = ReadSafetensors(Path("a")).value();
  ASSERT_EQ(file.tensors.size(), kCount);
  EXPECT_EQ(Handles(file).size(), 1);
  for (const auto& [name, tensor] : file.tensors) {
    ASSERT_EQ(absl::StrCat(tensor.values<const int32_t>()->at(0)), name);
  }
}

TEST_F(Safetensors, EveryCutIsCalledTruncated) {
  const std::string bytes = Contents(Example("shapes.safetensors"));
  for (size_t size = 1; size < bytes.size(); ++size) {
    ASSERT_TRUE(
        Refused(ReadSafetensors(Save("cut", bytes.substr(0, size))).status(),
                "truncated"));
  }
}

TEST_F(Safetensors, AHeadersLengthIsNotTakenForAnotherKindOfFile) {
  for (const size_t length : {size_t{'{'}, size_t{0x0280}, size_t{0x7b20}}) {
    const std::string header = "{}" + std::string(length - 2, ' ');
    EXPECT_TRUE(ReadSafetensors(Save("a", WithHeader(header))).ok()) << length;
  }
}

TEST_F(Safetensors, RefusesAHeaderThatDoesNotMatchTheData) {
  const std::string a = Entry("a", "[2]", "[0,2]") + ",";
  const std::pair<std::string, const char*> cases[] = {
      {Entry("a", "[3]", "[0,4]"), "takes 3 bytes, not 4"},
      {Entry("a", "[3]", "[0,3]"), "after its last tensor"},
      {Entry("a", "[5]", "[0,5]"), "truncated"},
      {a + Entry("b", "[3]", "[1,4]"), "overlaps"},
      {a + Entry("b", "[1]", "[3,4]"), "gap"},
      {a + Entry("a", "[2]", "[2,4]"), "two tensors named \"a\""},
      {Entry("a", "[4]", "[4,0]"), "data_offsets"},
      {Entry("a", "[4]", "[0,4,4]"), "data_offsets"},
      {Entry("a", "[4]", "[0,18446744073709551615]"), "data_offsets"},
      {Entry("a", "[-4]", "[0,4]"), "shape"},
      {Entry("a", "[4.0]", "[0,4]"), "shape"},
      {Entry("a", "[[4]]", "[0,4]"), "shape"},
      {Entry("a", "4", "[0,4]"), "shape"},
      {Entry("a", "[2],'shape':[2]", "[0,4]"), "shape"},
      {"'\\u001b[2J':{}", "the dtype of \"\\x1b[2J\""},
      {"'a':[]", "does not describe a tensor"},
      {"'__metadata__':{'a':1}", "not a string"},
      {"'a':{", "JSON is damaged"},
  };
  for (const auto& [members, reason] : cases) {
    const std::string bytes = WithHeader("{" + members + "}", "1234");
    EXPECT_TRUE(Refused(ParseSafetensors(bytes).status(), reason));
    EXPECT_TRUE(Refused(ReadSafetensors(Save("a", bytes)).status(), reason));
  }
  EXPECT_TRUE(Refused(
      ReadSafetensors(Fixture("refused/complex.safetensors")).status(),
      "\"z\" has the unsupported type \"C64\"", StatusCode::kUnimplemented));
}

TEST_F(Safetensors, RefusesWhatIsPastALimit) {
  std::string ones = "1";
  for (int i = 0; i < kMaxTensorRank; ++i) ones += ",1";
  for (const std::string& bytes :
       {WithHeader("{" + Entry("a", "[" + ones + "]", "[0,1]") + "}"),
        WithHeader("{" + Entry("a", "[4294967296,4294967296]", "[0,0]") + "}"),
        WithHeader("{'a':{'more':" + std::string(100'000, '[')),
        std::string("\x01\xe1\xf5\x05\0\0\0\0{}", 10)}) {
    EXPECT_TRUE(Refused(ParseSafetensors(bytes).status(), "limit",
                        StatusCode::kResourceExhausted));
  }
}

class Shards : public FolderTest {
 protected:
  // Links, as in a download cache.
  Shards() {
    for (const std::string_view shard : {kFirst, kSecond}) {
      std::filesystem::create_symlink(std::filesystem::absolute(Example(shard)),
                                      Path(shard));
    }
  }

  absl::StatusOr<TensorFile> ReadMap(std::string_view members) const {
    return ReadSafetensors(
        Save(kIndex, Json(absl::StrCat("{'weight_map':{", members, "}}"))));
  }
};

TEST_F(Shards, ReadAsOneFileWithAMappingEach) {
  const TensorFile file = ReadSafetensors(Example(kIndex)).value();
  ExpectSamples(file, 3);
  EXPECT_EQ(file.metadata, Metadata({{"format", "pt"}, {"total_size", "168"}}));
  EXPECT_EQ(Handles(file),
            std::multiset({HandleKind::kFile, HandleKind::kFile}));
}

TEST_F(Shards, TheIndexMayBeSavedOnWindows) {
  const std::string index = absl::StrReplaceAll(
      "\xef\xbb\xbf\n" + Contents(Example(kIndex)), {{"\n", "\r\n"}});
  ExpectSamples(ReadSafetensors(Save(kIndex, index)).value(), 3);
}

TEST_F(Shards, TheIndexChoosesAmongTensorsOfOneName) {
  ASSERT_TRUE(
      WriteSafetensors(Path("a"), {{{"int8", Tensor()}, {"other", Tensor()}}})
          .ok());
  const TensorFile file =
      ReadMap(absl::StrCat("'other':'./a','int8':'", kFirst, "'")).value();
  ExpectSample(file.tensors.at("int8"), "int8");
  ExpectSample(file.tensors.at("float32"), "float32");
}

TEST_F(Shards, ANameCannotLeaveTheFolder) {
  std::filesystem::create_directory(Path("inner"));
  for (const std::string& shard :
       {absl::StrCat("../", kFirst), absl::StrCat("./a/../../", kFirst),
        Path(kFirst).string(), std::string(), std::string("a\\u0000b")}) {
    const auto index =
        Save("inner/index.json",
             Json(absl::StrCat("{'weight_map':{'int8':'", shard, "'}}")));
    EXPECT_TRUE(Refused(ReadSafetensors(index).status(), "inside the index's"));
  }
}

TEST_F(Shards, AFaultNamesItsShard) {
  EXPECT_TRUE(Refused(ReadMap("'a':'gone'").status(), "shard \"gone\"",
                      StatusCode::kNotFound));
  EXPECT_TRUE(Refused(ReadMap(absl::StrCat("'a':'", kFirst, "'")).status(),
                      absl::StrCat(kFirst, "\", which lacks it")));
  EXPECT_TRUE(Refused(ReadMap(absl::StrCat("'a':'", kIndex, "'")).status(),
                      "This is JSON"));
  EXPECT_TRUE(Refused(ReadMap("'a':'b','a':'c'").status(), "twice"));
  EXPECT_TRUE(Refused(ReadMap("").status(), "not a checkpoint's index"));
}

}  // namespace
}  // namespace tine
