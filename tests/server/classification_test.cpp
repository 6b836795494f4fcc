#include "server/protocol/classification.h"

#include <gmock/gmock.h>

#include <limits>
#include <string>

#include "fakes.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<std::string> texts_of(const Tensor& tensor) {
  const std::span texts = tensor.elements<std::string_view>();
  return {texts.begin(), texts.end()};
}

template <typename T>
std::vector<std::string> ranked(DType dtype, const std::vector<T>& scores) {
  return texts_of(classify(tensor_of(dtype, {std::ssize(scores)}, scores), false, 100, {}));
}

/// Triton prints scores with std::to_string.
template <typename T>
void expect_extremes_ranked(DType dtype) {
  constexpr T kLow = std::numeric_limits<T>::lowest();
  constexpr T kHigh = std::numeric_limits<T>::max();
  EXPECT_THAT(ranked<T>(dtype, {1, kLow, kHigh}),
              ElementsAre(std::to_string(kHigh) + ":2", std::to_string(T{1}) + ":0",
                          std::to_string(kLow) + ":1"));
}

TEST(Classification, RanksEveryNumericType) {
  expect_extremes_ranked<std::int8_t>(DType::kInt8);
  expect_extremes_ranked<std::int16_t>(DType::kInt16);
  expect_extremes_ranked<std::int32_t>(DType::kInt32);
  expect_extremes_ranked<std::int64_t>(DType::kInt64);
  expect_extremes_ranked<std::uint8_t>(DType::kUInt8);
  expect_extremes_ranked<std::uint16_t>(DType::kUInt16);
  expect_extremes_ranked<std::uint32_t>(DType::kUInt32);
  expect_extremes_ranked<std::uint64_t>(DType::kUInt64);
  expect_extremes_ranked<float>(DType::kFloat32);
  expect_extremes_ranked<double>(DType::kFloat64);
  EXPECT_THAT(ranked<std::uint16_t>(DType::kFloat16, {0xc000, 0x3800}),
              ElementsAre("0.500000:1", "-2.000000:0"));
  EXPECT_THAT(ranked<std::uint16_t>(DType::kBFloat16, {0xc000, 0x3f00}),
              ElementsAre("0.500000:1", "-2.000000:0"));
}

TEST(Classification, TellsApartIntegersThatADoubleCannot) {
  EXPECT_THAT(ranked<std::int64_t>(DType::kInt64, {9007199254740992, 9007199254740993}),
              ElementsAre("9007199254740993:1", "9007199254740992:0"));
}

TEST(Classification, KeepsTiesInOrderAndPutsNanLast) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  EXPECT_THAT(ranked<float>(DType::kFloat32, {kNan, 2, -kInfinity, kNan, 2, kInfinity}),
              ElementsAre("inf:5", "2.000000:1", "2.000000:4", "-inf:2", "nan:0", "nan:3"));
}

TEST(Classification, AddsALabelWhereThereIsOne) {
  const std::vector<std::string> labels = {"cat", "", "a:b"};
  const Tensor scores = tensor_of<std::int32_t>(DType::kInt32, {4}, {4, 3, 2, 1});
  EXPECT_THAT(texts_of(classify(scores, false, 4, labels)),
              ElementsAre("4:0:cat", "3:1", "2:2:a:b", "1:3"));
}

TEST(Classification, FlattensAllButTheBatchAxis) {
  const Tensor scores = tensor_of<std::int32_t>(DType::kInt32, {2, 2, 2}, {1, 2, 4, 3, 8, 5, 6, 7});
  const Tensor by_row = classify(scores, true, 2, {});
  EXPECT_THAT(by_row.shape(), ElementsAre(2, 2));
  EXPECT_THAT(texts_of(by_row), ElementsAre("4:2", "3:3", "8:0", "7:3"));
  const Tensor whole = classify(scores, false, 2, {});
  EXPECT_THAT(whole.shape(), ElementsAre(2));
  EXPECT_THAT(texts_of(whole), ElementsAre("8:4", "7:7"));
  EXPECT_THAT(classify(scores, true, ~std::uint64_t{0}, {}).shape(), ElementsAre(2, 4));
}

TEST(Classification, TakesScalarsAndEmptyTensors) {
  const Tensor scalar = tensor_of<std::int32_t>(DType::kInt32, {}, {7});
  EXPECT_THAT(texts_of(classify(scalar, false, 3, {})), ElementsAre("7:0"));
  EXPECT_THAT(classify(Tensor(DType::kFloat32, {0, 5}), true, 3, {}).shape(), ElementsAre(0, 3));
  EXPECT_THAT(classify(Tensor(DType::kFloat32, {2, 0}), true, 3, {}).shape(), ElementsAre(2, 0));
}

TEST(Classification, RefusesMillionsOfResults) {
  EXPECT_THAT([] { classify(Tensor(DType::kUInt8, {2048, 1024}), true, 1024, {}); },
              ThrowsMessage<Error>(HasSubstr("2097152 results")));
}

}  // namespace
}  // namespace ingot::server
