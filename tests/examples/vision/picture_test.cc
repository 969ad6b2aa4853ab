#include "tine/examples/jobs/classify_images/picture.h"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <random>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/examples/jobs/classify_images/orientation.h"
#include "tine/examples/jobs/classify_images/preprocess.h"
#include "tine/tests/support/support.h"
#include "tine/tine.h"

namespace vision {
namespace {

using absl::StatusCode;
using tine::test::Fails;

std::string Fixture(const std::string& name) {
  return "tests/examples/vision/pictures/" + name;
}

absl::StatusOr<Picture> Decode(std::string_view bytes) {
  static const auto* const path =
      new std::filesystem::path(tine::test::MakeFolder() / "picture");
  std::filesystem::remove(*path);
  tine::test::WriteFile(*path, bytes);
  return ReadPicture(*path);
}

std::vector<uint8_t> BytesOf(const Picture& picture) {
  std::vector<uint8_t> bytes;
  for (int y = 0; y < picture.height(); ++y) {
    for (int x = 0; x < picture.width(); ++x) {
      bytes.insert(bytes.end(), picture.at(x, y), picture.at(x, y) + 3);
    }
  }
  return bytes;
}

TEST(PictureTest, EveryKindDecodesAsInPillow) {
  const auto expected = tine::ReadSafetensors(Fixture("decoded.safetensors"));
  ASSERT_OK(expected);
  ASSERT_EQ(expected->tensors.size(), 29);
  for (const auto& [name, pixels] : expected->tensors) {
    SCOPED_TRACE(name);
    const absl::StatusOr<Picture> picture = ReadPicture(Fixture(name));
    ASSERT_OK(picture);
    EXPECT_EQ(picture->width(), pixels.shape()[1]);
    EXPECT_EQ(BytesOf(*picture), *pixels.ToVector<uint8_t>());
  }
}

TEST(PictureTest, DamagedMetadataLeavesAPictureAsItIsStored) {
  EXPECT_EQ(OrientationIn("", "tiff:Orientation=\"9\""), 1);
  EXPECT_EQ(OrientationIn("", "tiff:Orientation>"), 1);
  EXPECT_EQ(OrientationIn("MM", "tiff:Orientation tiff:Orientation>5"), 5);
  EXPECT_EQ(DecodeRawProfile("\nexif\n2\n4d\n4D\n"), "MM");
  EXPECT_EQ(DecodeRawProfile("\nexif\n2\n4d4x\n"), "");
  EXPECT_EQ(DecodeRawProfile("4d4d"), "");
}

TEST(PictureTest, PreprocessesAsTorchvisionDoes) {
  const auto cases = tine::ReadSafetensors(Fixture("preprocessed.safetensors"));
  ASSERT_OK(cases);
  ASSERT_EQ(cases->tensors.size(), 9);
  for (const auto& [key, expected] : cases->tensors) {
    SCOPED_TRACE(key);
    std::string name;
    std::string method;
    Preprocessing steps;
    std::istringstream(key) >> name >> steps.resize >> steps.crop >> method;
    steps.bicubic = method == "bicubic";
    const auto input = Preprocess(*ReadPicture(Fixture(name)), steps);
    ASSERT_OK(input);
    EXPECT_THAT(*input->ToVector<float>(),
                testing::Pointwise(testing::FloatNear(1e-5F),
                                   *expected.ToVector<float>()));
  }
}

TEST(PictureTest, AFileCutAnywhereIsTruncated) {
  for (const char* name : {"rgb.jpg", "progressive.JPEG", "palette.PNG"}) {
    const std::string whole = tine::test::ReadFile(Fixture(name));
    for (size_t size = 8; size < whole.size() - 2; size += 3) {
      ASSERT_TRUE(Fails(Decode(whole.substr(0, size)), StatusCode::kDataLoss,
                        "truncated"))
          << name << " at " << size;
    }
  }
}

TEST(PictureTest, SaysWhatElseAFileIs) {
  EXPECT_TRUE(Fails(Decode(""), StatusCode::kDataLoss, "empty"));
  EXPECT_TRUE(Fails(Decode("GIF89a"), StatusCode::kDataLoss, "neither"));
  EXPECT_TRUE(Fails(Decode("version https://git-lfs.github.com/spec/v1\n"),
                    StatusCode::kDataLoss, "Git LFS"));
  EXPECT_TRUE(Fails(ReadPicture("missing.png"), StatusCode::kNotFound));
  std::string png = tine::test::ReadFile(Fixture("rgba.png"));
  png[png.find("IDAT") + 20] ^= 1;
  EXPECT_TRUE(Fails(Decode(png), StatusCode::kDataLoss, "Cannot decode"));
}

TEST(PictureTest, RefusesAHugePictureByItsHeader) {
  std::string jpeg = tine::test::ReadFile(Fixture("rgb.jpg"));
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\xEA\x60\xEA\x60");
  EXPECT_TRUE(
      Fails(Decode(jpeg), StatusCode::kResourceExhausted, "60000 by 60000"));
}

TEST(PictureTest, DamageGivesAPictureOrAnErrorButNoCrash) {
  std::mt19937 random(7);
  for (const char* name :
       {"turned6.jpg", "cmyk.jpg", "turned5.png", "xmp.jpg"}) {
    const std::string whole = tine::test::ReadFile(Fixture(name));
    for (int round = 0; round < 200; ++round) {
      std::string bytes = whole;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      const absl::StatusOr<Picture> picture = Decode(bytes);
      if (picture.ok()) {
        EXPECT_OK(Preprocess(*picture, {.resize = 8, .crop = 7}));
      } else {
        EXPECT_TRUE(Fails(picture, StatusCode::kDataLoss));
      }
    }
  }
}

}  // namespace
}  // namespace vision
