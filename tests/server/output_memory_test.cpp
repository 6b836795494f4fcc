#include "empty_service.h"
#include "held_model.h"
#include "ingot/builder.h"
#include "ingot/compile.h"
#include "server/protocol/call.h"
#include "server/scheduling/ensemble.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

/// From x to its negative, its double and its square.
const Executable& three_outputs() {
  static const Executable kExecutable = [] {
    Builder b;
    const std::string x = b.input("x", DType::kInt32, {"batch", 2});
    b.output(b.op("Neg", {x}, {}, "negative"));
    b.output(b.op("Add", {x, x}, {}, "twice"));
    b.output(b.op("Mul", {x, x}, {}, "square"));
    return compile(b.model(), {}, {.cache = false});
  }();
  return kExecutable;
}

std::vector<Tensor> run_with(decltype(RunOptions::allocate_output) allocate,
                             const Tensor& input = int_row({3, 4})) {
  return three_outputs().run({&input, 1}, {.allocate_output = std::move(allocate)});
}

TEST(AllocateOutput, GivesEachOutputItsMemory) {
  std::int32_t memory[3][2] = {};
  const auto results = run_with([&](std::size_t index, DType dtype, Shape shape) {
    return Tensor(dtype, std::move(shape), memory[index], nullptr);
  });
  EXPECT_THAT(memory, ElementsAre(ElementsAre(-3, -4), ElementsAre(6, 8), ElementsAre(9, 16)));
  EXPECT_EQ(results[1].elements<std::int32_t>().data(), memory[1]);
}

TEST(AllocateOutput, IsChecked) {
  const auto expect_error = [](const auto& allocate, const std::string& words) {
    EXPECT_THAT([&] { return run_with(allocate); }, ThrowsMessage<Error>(HasSubstr(words)));
  };
  const auto no_memory = [](std::size_t, DType dtype, Shape shape) {
    return Tensor(dtype, std::move(shape), nullptr, nullptr);
  };
  expect_error([](const auto&...) { return int_row({0}); },
               "needs int32 [1, 2], but allocate_output gave int32 [1, 1]");
  expect_error([](const auto&...) { return Tensor(DType::kInt8, {1, 2}); }, "gave int8 [1, 2]");
  expect_error([](const auto&...) -> Tensor { throw Error(Code::kUnavailable, "full"); }, "full");
  expect_error(no_memory, "without memory");
  EXPECT_THAT(run_with(no_memory, Tensor(DType::kInt32, {0, 2}))[0].shape(), ElementsAre(0, 2));
}

struct NotedMemory final : OutputMemory {
  Tensor allocate(DType dtype, Shape shape) override {
    Tensor tensor(dtype, std::move(shape));
    given.push_back(tensor);
    return tensor;
  }

  std::vector<Tensor> given;
};

class CallersMemory : public testing::Test, protected EmptyService {
 protected:
  /// The one output, which must be all that was put in the caller's memory.
  std::vector<std::int32_t> placed_output(const std::string& model, const std::string& output) {
    const Tensor tensor = call(model, output, int_row({3, 4}));
    EXPECT_EQ(memory->given.size(), 1);
    EXPECT_EQ(tensor.data(), memory->given.at(0).data());
    return values_of<std::int32_t>(tensor);
  }

  Tensor call(const std::string& model, const std::string& output, const Tensor& input) {
    memory->given.clear();
    Answer answer;
    start_call(
        service,
        {.model = model, .inputs = {{"x", input}}, .outputs = {output}, .output_memory = memory},
        {}, [&](Answer given) { answer = std::move(given); });
    executor.run_all();
    if (answer.error) throw Error(*answer.error);
    return answer.outputs.at(0).tensor;
  }

  const std::shared_ptr<NotedMemory> memory = std::make_shared<NotedMemory>();
};

TEST_F(CallersMemory, TakesTheWantedOutputsOfACompiledModel) {
  manager.add("m", three_outputs());
  EXPECT_THAT(placed_output("m", "twice"), ElementsAre(6, 8));

  const Tensor many = join_rows(std::vector(kDefaultBatchSize + 1, int_row({3, 4})));
  EXPECT_EQ(call("m", "twice", many).shape(), many.shape());
  EXPECT_THAT(memory->given, IsEmpty()) << "the pieces of a split request are not its output";
}

TEST_F(CallersMemory, FollowsTheConfigurationsOrderOfOutputs) {
  manager.add({.name = "m",
               .config_json = R"({"max_batch_size": 4, "output": [
                   {"name": "square", "data_type": "TYPE_INT32", "dims": [2]},
                   {"name": "negative", "data_type": "TYPE_INT32", "dims": [2]}]})",
               .source = three_outputs()});
  ASSERT_EQ(repository.find("m", "")->outputs.at(0).name, "square");
  EXPECT_THAT(placed_output("m", "square"), ElementsAre(9, 16));
  EXPECT_THAT(placed_output("m", "negative"), ElementsAre(-3, -4));
}

TEST_F(CallersMemory, GoesToTheLastStepOfAnEnsemble) {
  manager.add("m", three_outputs());
  const Model model{.name = "e",
                    .inputs = {spec("x", DType::kInt32, {-1, 2})},
                    .outputs = {spec("y", DType::kInt32, {-1, 2})},
                    .max_batch_size = 4};
  const EnsemblePolicy policy{.steps = {{"m", "", {{"x", "x"}}, {{"square", "t"}}},
                                        {"m", "", {{"x", "t"}}, {{"negative", "y"}}}}};
  repository.publish("e",
                     {with_scheduler(model, make_ensemble(model, policy, repository, executor))});
  EXPECT_THAT(placed_output("e", "y"), ElementsAre(-9, -16));
}

}  // namespace
}  // namespace ingot::server
