// Training from C++. The rest is tested from Python.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "ingot/builder.h"
#include "ingot/error.h"
#include "ingot/session.h"

namespace ingot {
namespace {

using testing::Each;
using testing::ElementsAre;

Tensor filled(Shape shape, float value) {
  Tensor tensor(DType::kFloat32, std::move(shape));
  std::ranges::fill(tensor.elements<float>(), value);
  return tensor;
}

std::vector<float> values_of(const Tensor& tensor) {
  return {tensor.elements<float>().begin(), tensor.elements<float>().end()};
}

/// The loss is the sum of x w, so a micro-batch of ones has a gradient of ones.
TrainingSession make_session(std::int64_t batches, float first_weight, double learning_rate = 0.5) {
  Builder builder;
  const std::string x = builder.input("x", DType::kFloat32, {std::int64_t{2}});
  const std::string y =
      builder.op("Mul", {x, builder.weight("w", filled({2}, first_weight))}, {}, "y");
  builder.output(y);
  const std::string loss = builder.op("ReduceSum", {y}, {{"keepdims", 0}}, "loss");
  return {builder.model(),
          DataFlow(batches, {{loss, "all"}}),
          {.loss = loss, .optimizer = SGD{.lr = learning_rate}, .accumulation_factor = 2},
          {},
          {.compile = {.cache = false}}};
}

class Training : public testing::Test {
 protected:
  ~Training() override { std::filesystem::remove_all(folder_); }

  const std::filesystem::path folder_ =
      std::filesystem::path(testing::TempDir()) / ("ingot-training-" + std::to_string(getpid()));
};

TEST_F(Training, GoesFromAnExportThroughACheckpointToAModel) {
  make_session(3, 0).compile_and_export(folder_ / "m.ingot");
  TrainingSession session = make_session(3, 10);
  session.load_executable(folder_ / "m.ingot");
  const StepIO io = {{{"x", filled({3, 2, 2}, 1)}}, session.init_anchor_arrays()};
  session.run(io);
  EXPECT_THAT(values_of(io.anchors.at("loss")), ElementsAre(20, 20, 18, 18, 16, 16));
  session.run(io, TrainingSession::Program::kForward);
  EXPECT_THAT(values_of(io.anchors.at("loss")), Each(14));

  session.save_checkpoint(folder_ / "checkpoint");
  session.write_weights({{"w", filled({2}, -1)}});
  session.set_learning_rate(2);
  session.run(io);
  EXPECT_THAT(values_of(session.read_weights().at("w")), ElementsAre(-13, -13));

  TrainingSession moved = std::move(session);
  moved.load_checkpoint(folder_ / "checkpoint");
  EXPECT_EQ(moved.steps(), 3);
  EXPECT_EQ(moved.learning_rate(), 0.5);
  moved.save_model(folder_ / "tuned.onnx");
  const Executable tuned = compile(folder_ / "tuned.onnx", {}, {.cache = false});
  EXPECT_THAT(values_of(tuned.run(std::vector{filled({2}, 1)}).at(0)), ElementsAre(7, 7));
}

TEST_F(Training, APollThatThrowsKeepsTheLastWholeUpdate) {
  TrainingSession session = make_session(std::int64_t{1} << 40, 0);
  const Tensor x = filled({2}, 1);
  const Tensor loss = filled({}, 0);
  const StepIOCallback io = {.input = [&](const std::string&, bool) { return &x; },
                             .input_complete = [](const std::string&) {},
                             .output = [&](const std::string&) { return &loss; },
                             .output_complete = [](const std::string&) {}};
  const auto stop_once_under_way = [&] {
    if (session.steps() > 0) throw Error(Code::kCancelled, "enough");
  };
  EXPECT_THAT([&] { session.run(io, stop_once_under_way); },
              testing::ThrowsMessage<Error>("enough"));
  EXPECT_THAT(values_of(session.read_weights().at("w")), Each(-session.steps()));
}

TEST_F(Training, TheConstructorChecksTheOptions) {
  EXPECT_THAT([] { make_session(1, 0, -1); },
              testing::ThrowsMessage<Error>(testing::StartsWith("lr: expected")));
}

}  // namespace
}  // namespace ingot
