#include "tine/core/os/internal/status.h"

#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"

namespace tine::internal {
namespace {

TEST(Printable, KeepsTextInAnyScript) {
  // The last two need their joiners, U+200C and U+200D.
  for (const char* text :
       {"a b/c.npy", "é 日本語 עברית", "\u0645\u06cc\u200c\u0631",
        "\U0001f469\u200d\U0001f52c"}) {
    EXPECT_EQ(Printable(text), text);
  }
}

TEST(Printable, EscapesWhatCommandsATerminalOrBreaksOrReordersALine) {
  EXPECT_EQ(Printable("a\nb\r\x1b[2J\x7f"), R"(a\x0ab\x0d\x1b[2J\x7f)");
  // In order: NEL, CSI, the Arabic letter mark, the two directional marks, the
  // line and paragraph separators, and embeddings, overrides and isolates.
  for (const std::string_view escaped :
       {R"(\xc2\x85)", R"(\xc2\x9b)", R"(\xd8\x9c)", R"(\xe2\x80\x8e)",
        R"(\xe2\x80\x8f)", R"(\xe2\x80\xa8)", R"(\xe2\x80\xa9)",
        R"(\xe2\x80\xaa)", R"(\xe2\x80\xae)", R"(\xe2\x81\xa6)",
        R"(\xe2\x81\xa9)"}) {
    std::string raw;
    ASSERT_TRUE(absl::CUnescape(escaped, &raw));
    EXPECT_EQ(Printable(raw), escaped);
  }
}

TEST(Printable, EscapesInvalidUtf8) {
  EXPECT_EQ(Printable("\x9b \xc0\x8a \xed\xa0\x80 \xe2\x80"),
            R"(\x9b \xc0\x8a \xed\xa0\x80 \xe2\x80)");
}

}  // namespace
}  // namespace tine::internal
