#include "tine/examples/jobs/onnx_batch/text/unicode.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "unicode/uchar.h"
#include "unicode/unorm2.h"
#include "unicode/utf16.h"
#include "unicode/utf8.h"

namespace onnx_batch {
namespace {

constexpr int kCategoriesVersion = 8;
constexpr int kDecompositionVersion = 9;
constexpr int kRegexVersion = 16;

bool IsInUnicode(int major_version, char32_t c) {
  UVersionInfo age;
  u_charAge(c, age);
  return age[0] <= major_version;
}

// The character's general category in Unicode 8, as one of ICU's masks.
uint32_t CategoryOf(char32_t c) {
  // Unicode has since moved these into or out of a category that matters here.
  switch (c) {
    case 0x166D:
    case 0x111C9:
      return U_GC_PO_MASK;
    case 0x1734:
    case 0x1171E:
      return U_GC_MN_MASK;
    case 0x1885:
    case 0x1886:
      return U_GC_LO_MASK;
    case 0xA9BD:
      return U_GC_MC_MASK;
    default:
      return IsInUnicode(kCategoriesVersion, c) ? U_GET_GC_MASK(c)
                                                : U_GC_CN_MASK;
  }
}

bool IsDroppedByCleaning(char32_t c) {
  if (c == '\t' || c == '\n' || c == '\r') return false;
  return c == 0xFFFD ||
         (CategoryOf(c) & (U_GC_CC_MASK | U_GC_CF_MASK | U_GC_CO_MASK)) != 0;
}

// BERT's ranges. `tokenizers` begins extension E at U+2B920, not at U+2B820.
bool IsIdeograph(char32_t c) {
  constexpr char32_t kRanges[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},
                                     {0xF900, 0xFAFF},   {0x20000, 0x2A6DF},
                                     {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                     {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(kRanges, [c](const auto& range) {
    return range[0] <= c && c <= range[1];
  });
}

int CombiningClass(char32_t c) {
  const int combining = u_getCombiningClass(c);
  return combining != 0 && IsInUnicode(kDecompositionVersion, c) ? combining
                                                                 : 0;
}

void AppendDecomposed(char32_t c, std::u32string& text) {
  UErrorCode error = U_ZERO_ERROR;
  UChar parts[16];  // A canonical decomposition has at most four characters.
  const int32_t length =
      IsInUnicode(kDecompositionVersion, c)
          ? unorm2_getDecomposition(unorm2_getNFDInstance(&error), c, parts,
                                    std::size(parts), &error)
          : 0;
  if (length <= 0) text.push_back(c);
  for (int32_t i = 0; i < length;) {
    UChar32 part = 0;
    U16_NEXT(parts, i, length, part);
    text.push_back(part);
  }
}

std::u32string StripAccents(std::u32string_view text) {
  std::u32string parts;
  for (const char32_t c : text) AppendDecomposed(c, parts);
  // NFD also sorts each run of combining marks, some of which are kept.
  for (auto run = parts.begin(); run != parts.end();) {
    const auto end = std::ranges::find(run, parts.end(), 0, CombiningClass);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, CombiningClass);
    run = std::max(end, run + 1);
  }
  std::erase_if(parts,
                [](char32_t c) { return CategoryOf(c) == U_GC_MN_MASK; });
  return parts;
}

// Each character alone, so that a final sigma gets no special form.
std::u32string Lowercase(std::u32string_view text) {
  std::u32string lower;
  for (const char32_t c : text) {
    lower.push_back(u_tolower(c));
    // The only letter whose lower case is two characters: i and a dot above.
    if (c == U'İ') lower.push_back(0x0307);
  }
  return lower;
}

}  // namespace

absl::StatusOr<std::u32string> DecodeUtf8(std::string_view text) {
  std::u32string decoded;
  for (size_t next = 0; next < text.size();) {
    const size_t start = next;
    UChar32 c = 0;
    // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): inside ICU's macro.
    U8_NEXT(text.data(), next, text.size(), c);
    if (c < 0) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The text is not UTF-8 at its byte ", start, ". Save it as UTF-8"));
    }
    decoded.push_back(c);
  }
  return decoded;
}

bool IsWhitespace(char32_t c) { return u_isUWhiteSpace(c); }

bool IsPunctuation(char32_t c) {
  return c < 0x80 ? absl::ascii_ispunct(c) : (CategoryOf(c) & U_GC_P_MASK) != 0;
}

bool IsWordCharacter(char32_t c) {
  constexpr uint32_t kCategories = U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK;
  return IsInUnicode(kRegexVersion, c) &&
         (u_isUAlphabetic(c) || (U_GET_GC_MASK(c) & kCategories) != 0 ||
          u_hasBinaryProperty(c, UCHAR_JOIN_CONTROL));
}

std::u32string Normalize(std::u32string_view text, const Normalization& steps) {
  std::u32string result;
  for (const char32_t c : text) {
    if (steps.clean_text && IsDroppedByCleaning(c)) continue;
    if (steps.handle_chinese_chars && IsIdeograph(c)) {
      result += {' ', c, ' '};
    } else {
      result.push_back(steps.clean_text && IsWhitespace(c) ? ' ' : c);
    }
  }
  if (steps.strip_accents) result = StripAccents(result);
  if (steps.lowercase) result = Lowercase(result);
  return result;
}

}  // namespace onnx_batch
