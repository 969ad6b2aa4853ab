#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tine/launcher/process/process.h"
#include "tine/tests/support/support.h"

namespace tine {
namespace {

using testing::HasSubstr;

TINE_TEST_SUITE(ModelServerTest);

TEST_P(ModelServerTest, OnlyThePoisonedRequestFails) {
  Process<void> demo =
      LaunchCommand({.process = {.environment = {{"TINE_START_METHOD",
                                                  AbslUnparseFlag(GetParam())}},
                                 .standard_output = Stdio::Capture()}},
                    {"examples/model_server"})
          .value();
  EXPECT_OK(demo.Join(test::kPatience));
  EXPECT_THAT(demo.captured_output().text, HasSubstr("Request 333 failed"));
  EXPECT_THAT(demo.captured_output().text, HasSubstr("639 of 640 requests"));
}

}  // namespace
}  // namespace tine
