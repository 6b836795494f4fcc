#include "graph/access.h"

#include <gtest/gtest.h>

namespace ingot::graph {
namespace {

const Dim kN = Dim::symbol("n");

TEST(Access, SplitsAnAxisOfATransposedTensor) {
  const Access columns = Access::dense(Dims{kN, 12}).transposed(std::vector{1, 0});
  EXPECT_EQ(columns.reshaped({12, kN}, {3, 4, kN}), (Access{0, {4, 1, 12}}));
}

TEST(Access, JoinsAxesOnlyWhereTheyStepEvenly) {
  const Dims shape = {kN, 3, 4};
  EXPECT_EQ(Access::dense(shape).reshaped(shape, {kN * 3, 4}), (Access{0, {4, 1}}));
  const Access bias{0, {0, 0, 1}};
  EXPECT_EQ(bias.reshaped(shape, {kN * 3, 4}), (Access{0, {0, 1}}));
  EXPECT_EQ(bias.reshaped(shape, {kN, 12}), std::nullopt);
  EXPECT_EQ(bias.reshaped(shape, {kN * 2, 6}), std::nullopt);
}

TEST(Access, FollowsAReversedSliceAndABroadcast) {
  const View view{{{.follows = 1, .start = kN - 1, .step = -2}, {.start = 3}}};
  EXPECT_EQ(Access::dense(Dims{kN, 5}).viewed(view, 2), (Access{kN * 5 - 2, {0, -10}}));
}

TEST(Access, RecoversTheOrderThatItWasLaidOutIn) {
  const Dims image = {kN, 8, ceil_div(kN, 32), 7};
  const std::vector channels_last = {0, 2, 3, 1};
  EXPECT_EQ(Access::dense(image, channels_last).memory_order(image), channels_last);
  EXPECT_FALSE(Access::dense(image, channels_last).is_contiguous(image));
}

}  // namespace
}  // namespace ingot::graph
