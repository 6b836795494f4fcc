#include "ingot/builder.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "ingot/compile.h"
#include "ingot/error.h"

namespace ingot {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor floats(Shape shape, const std::vector<float>& elements) {
  Tensor tensor(DType::kFloat32, std::move(shape));
  std::ranges::copy(elements, tensor.elements<float>().begin());
  return tensor;
}

TEST(Builder, MakesAModelThatCompilesAndRuns) {
  Builder b;
  const std::string x = b.input("x", DType::kFloat32, {"batch", 2});
  const Tensor array = floats({2}, {10, -1});
  const std::string w = b.weight("w", array);
  array.elements<float>()[0] = 0;
  std::string y;
  {
    const Builder::Stage stage = b.stage(0);
    y = b.op("LeakyRelu", {b.op("Mul", {x, w})}, {{"alpha", 2}}, "y");
  }
  const auto columns = b.op_outputs("Split", {y}, {{"axis", 1}}, 2);
  b.output(b.op("Cast", {columns[1]}, {{"to", DType::kInt32}}, "column"));
  b.output(b.l1_loss(y, {}, {.scale = 0.5, .reduction = Reduction::kSum, .name = "loss"}));

  const Executable executable = compile(b.model(), {}, {.cache = false});
  EXPECT_EQ(to_string(executable.outputs()[0].shape), "[batch, 1]");
  const auto results = executable.run(std::vector{floats({2, 2}, {1, 2, 3, 4})});
  EXPECT_THAT(results[0].elements<std::int32_t>(), ElementsAre(-4, -8));
  EXPECT_THAT(results[1].elements<float>(), ElementsAre(26));
}

TEST(Builder, AMistakeChangesNothing) {
  Builder b;
  const std::string x = b.input("x", DType::kFloat32, {2, 3});
  const auto before = b.model();
  EXPECT_THAT([&] { b.op("MatMul", {x, x}, {}, "y"); },
              ThrowsMessage<Error>(HasSubstr("MatMul 'y': ")));
  EXPECT_THAT([&] { b.op("Split", {x}, {{"num_outputs", 2}}, "y"); },
              ThrowsMessage<Error>(HasSubstr("op_outputs")));
  EXPECT_EQ(b.model(), before);
  EXPECT_THAT(b.op_outputs("Split", {x}, {{"num_outputs", 2}}, {}, "y"), ElementsAre("y_0", "y_1"));
}

}  // namespace
}  // namespace ingot
