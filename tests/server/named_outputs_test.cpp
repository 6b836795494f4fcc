#include "server/backends/named_outputs.h"

#include "held_model.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

class NamedOutputs : public testing::Test {
 protected:
  /// For a request of one row, which asks for "b" and for the scheduler's "state".
  [[nodiscard]] Tensors arrange(std::vector<NamedTensor> outputs, OutputCheck check) const {
    const Request request{
        .model = std::make_shared<Model>(model), .inputs = {int_row({0})}, .outputs = {1, 2}};
    return arrange_outputs(request, declared, std::move(outputs), check);
  }
  void expect_strict_error(std::vector<NamedTensor> outputs, const std::string& words) const {
    EXPECT_THAT([&] { return arrange(outputs, OutputCheck::kStrict); },
                ThrowsMessage<Error>(HasSubstr(words)));
    EXPECT_NO_THROW((void)arrange(outputs, OutputCheck::kLenient));
  }

  std::vector<TensorSpec> declared = {spec("a", DType::kInt32, {-1, 1}),
                                      spec("b", DType::kInt32, {-1, 1}),
                                      spec("state", DType::kInt32, {-1, -1})};
  Model model{.name = "m", .outputs = {declared[0], declared[1]}, .max_batch_size = 4};
};

TEST_F(NamedOutputs, AreThoseAskedForInTheirOrder) {
  for (const OutputCheck check : {OutputCheck::kLenient, OutputCheck::kStrict}) {
    const Tensors outputs =
        arrange({{"state", int_row({})}, {"a", int_row({1})}, {"b", int_row({2})}}, check);
    ASSERT_EQ(outputs.size(), 2);
    EXPECT_THAT(values_of<std::int32_t>(*outputs[0]), ElementsAre(2));
    EXPECT_THAT(outputs[1]->shape(), ElementsAre(1, 0));
    EXPECT_THAT([&] { return arrange({{"b", int_row({1})}, {"b", int_row({2})}}, check); },
                ThrowsMessage<Error>(HasSubstr("'b' twice")));
  }
}

TEST_F(NamedOutputs, AreCheckedOnlyIfStrict) {
  expect_strict_error({{"c", int_row({1})}},
                      "model 'm' returned the output 'c', which it does not");
  expect_strict_error({{"a", Tensor()}}, "output 'a': expected the datatype INT32, got FP32");
  expect_strict_error({{"b", int_row({1, 2})}}, "expected the shape [-1, 1], got [1, 2]");
  expect_strict_error({{"b", int_row({1, 2}).reshaped({2, 1})}}, "expected 1 rows");
  expect_strict_error({{"b", int_row({1})}}, "did not return the output 'state'");
  expect_strict_error({}, "did not return the output 'b'");
}

TEST_F(NamedOutputs, OfADecoupledModelMayBeFewerAndHaveOtherRows) {
  model.decoupled = true;
  const Tensors outputs = arrange({{"b", int_row({1, 2}).reshaped({2, 1})}}, OutputCheck::kStrict);
  ASSERT_EQ(outputs.size(), 2);
  EXPECT_TRUE(outputs[0] && !outputs[1]);
  EXPECT_THAT(arrange({}, OutputCheck::kStrict), IsEmpty());
}

}  // namespace
}  // namespace ingot::server
