#include "server/backends/identity_backend.h"

#include "batcher_fixture.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;
using testing::ThrowsMessage;

class IdentityBackendTest : public BatcherFixture {
 protected:
  void load(const std::vector<TensorSpec>& inputs, const std::vector<TensorSpec>& outputs) {
    const Model signature{.inputs = inputs, .outputs = outputs, .max_batch_size = 8};
    const BackendSetup setup{signature, inputs, outputs, parameters, {}};
    model = with_scheduler(signature, make_dynamic_batcher(load_identity_backend(setup),
                                                           {.max_batch_size = 8}, executor));
  }

  static TensorSpec numbers(std::string name, const Shape& shape = {-1}) {
    return spec(std::move(name), DType::kInt32, shape);
  }

  std::map<std::string, std::string> parameters;
};

TEST_F(IdentityBackendTest, PairsOutputsWithInputsByName) {
  load({numbers("INPUT0"), spec("INPUT1", DType::kBytes, {-1})},
       {spec("OUTPUT1", DType::kBytes, {-1}), numbers("OUTPUT0")});
  const std::vector<std::string_view> texts = {"one", ""};
  const Tensor words = Tensor::of_bytes({2}, texts);
  const Responses& a = send({.inputs = {counting({2}, 5), words}, .outputs = {1, 0}});
  const Responses& b = send({.inputs = {counting({2}, 8), words}, .outputs = {1}});
  executor.run_all();
  expect_copy(a, counting({2}, 5));
  expect_copy(b, counting({2}, 8));
  EXPECT_EQ(values_of<std::string_view>(a[0].outputs.at(1).value()), texts);
  EXPECT_EQ(model->statistics->figures().execution_count, 1);
  EXPECT_THAT(model->statistics->figures().by_batch_size, ElementsAre(Key(4)));
}

TEST_F(IdentityBackendTest, AnAbsentInputFailsOnlyARequestThatWantsItsOutput) {
  load({numbers("INPUT0"), numbers("INPUT1")}, {numbers("OUTPUT0"), numbers("OUTPUT1")});
  const Responses& bad = send({.inputs = {counting({1}, 1), std::nullopt}, .outputs = {0, 1}});
  const Responses& good = send({.inputs = {counting({1}, 2), std::nullopt}, .outputs = {0}});
  executor.run_all();
  expect_error(bad, Code::kInvalidArgument, "output 'OUTPUT1' is a copy of input 'INPUT1'");
  expect_copy(good, counting({1}, 2));
}

TEST_F(IdentityBackendTest, RefusesAnOutputThatNoInputFits) {
  const std::vector<std::pair<TensorSpec, std::string>> cases = {
      {numbers("y", {-1, 2}), "such as OUTPUT0"},
      {numbers("OUTPUT1", {-1, 2}), "needs an input 'INPUT1'"},
      {numbers("OUTPUT0", {-1, 3}), "is int32 [-1, 3]"},
      {numbers("OUTPUT0", {1, 2}), "is int32 [1, 2]"},
      {numbers("OUTPUT0", {-1}), "is int32 [-1]"},
      {spec("OUTPUT0", DType::kFloat32, {-1, 2}), "is float32 [-1, 2]"}};
  for (const auto& row : cases) {
    const auto attempt = [&] { load({numbers("INPUT0", {-1, 2})}, {row.first}); };
    EXPECT_THAT(attempt, ThrowsMessage<Error>(HasSubstr(row.second)));
  }
}

TEST_F(IdentityBackendTest, TakesAtLeastItsDelay) {
  parameters = {{"execute_delay_ms", "2"}, {"other", "1"}};
  load({numbers("INPUT0")}, {numbers("OUTPUT0")});
  EXPECT_THAT(parameters, ElementsAre(Key("other")));
  const Responses& responses = send(counting({1}, 0));
  executor.run_all();
  const ExecutionTimes& times = responses.at(0).times;
  EXPECT_GE(times.computed - times.inputs_ready, std::chrono::milliseconds(2));

  for (const char* text : {"", "-1", "1.5", "soon"}) {
    parameters = {{"execute_delay_ms", text}};
    EXPECT_THAT([&] { load({}, {}); }, ThrowsMessage<Error>(HasSubstr("whole number")));
  }
}

}  // namespace
}  // namespace ingot::server
