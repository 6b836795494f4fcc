#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <list>
#include <numeric>
#include <string>

#include "fakes.h"

namespace ingot::server {

using Responses = std::vector<Response>;

/// Elements count up from `first`.
inline Tensor counting(Shape shape, std::int32_t first) {
  Tensor tensor(DType::kInt32, std::move(shape));
  std::iota(tensor.elements<std::int32_t>().begin(), tensor.elements<std::int32_t>().end(), first);
  return tensor;
}

/// Copies the inputs that are given, and refuses a negative element like an index out of range.
inline std::vector<Tensor> checked_copy(const Tensors& inputs) {
  std::vector<Tensor> outputs;
  for (const std::optional<Tensor>& input : inputs) {
    if (!input) continue;
    const std::vector values = values_of<std::int32_t>(*input);
    if (std::ranges::any_of(values, [](std::int32_t value) { return value < 0; })) {
      throw Error(Code::kInvalidArgument, "negative");
    }
    outputs.push_back(tensor_of(input->dtype(), input->shape(), values));
  }
  return outputs;
}

inline void expect_copy(const Responses& responses, const Tensor& input) {
  ASSERT_EQ(responses.size(), 1);
  ASSERT_FALSE(responses[0].error) << responses[0].error->what();
  EXPECT_TRUE(responses[0].final);
  const Tensor& output = responses[0].outputs.at(0).value();
  EXPECT_EQ(output.shape(), input.shape());
  EXPECT_EQ(values_of<std::int32_t>(output), values_of<std::int32_t>(input));
}

inline void expect_error(const Responses& responses, Code code, const std::string& text) {
  ASSERT_EQ(responses.size(), 1);
  ASSERT_TRUE(responses[0].error);
  EXPECT_EQ(responses[0].error->code(), code);
  EXPECT_THAT(responses[0].error->what(), testing::HasSubstr(text));
}

/// A model that copies its inputs, behind the dynamic batcher and on a fake clock.
class BatcherFixture : public testing::Test {
 protected:
  std::shared_ptr<const Model> make_model(const BatchPolicy& policy) {
    const auto run = [this](const Tensors& inputs, const RunOptions&) {
      calls.push_back(inputs[0]->shape());
      batches.push_back(values_of<std::int32_t>(*inputs[0]));
      return checked_copy(inputs);
    };
    return with_function({.max_batch_size = policy.max_batch_size}, executor, run, policy);
  }

  const Responses& send(Request request) {
    if (!request.model) request.model = model;
    if (request.outputs.empty()) request.outputs = {0};
    Responses& responses = inboxes.emplace_back();
    infer(std::move(request), [this, &responses](const Request& answered, Response response) {
      answered_ids.push_back(answered.id);
      responses.push_back(std::move(response));
    });
    return responses;
  }

  const Responses& send(const Tensor& input) { return send(Request{.inputs = {input}}); }

  std::list<Responses> inboxes;
  std::vector<std::string> answered_ids;
  /// The shape and the elements of the first input in each call of the model.
  std::vector<Shape> calls;
  std::vector<std::vector<std::int32_t>> batches;
  ManualExecutor executor;
  std::shared_ptr<const Model> model = make_model({.max_batch_size = 4});
};

}  // namespace ingot::server
