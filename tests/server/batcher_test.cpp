#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <latch>
#include <list>
#include <numeric>

#include "fakes.h"
#include "server/scheduling/workers.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Responses = std::vector<Response>;

/// Elements count up from `first`.
Tensor counting(Shape shape, std::int32_t first) {
  Tensor tensor(DType::kInt32, std::move(shape));
  std::iota(tensor.elements<std::int32_t>().begin(), tensor.elements<std::int32_t>().end(), first);
  return tensor;
}

/// Copies its inputs to its outputs, and refuses a negative element like an index out of range.
std::vector<Tensor> checked_copy(std::span<const Tensor> inputs) {
  std::vector<Tensor> outputs;
  for (const Tensor& input : inputs) {
    const std::vector values = values_of<std::int32_t>(input);
    if (std::ranges::any_of(values, [](std::int32_t value) { return value < 0; })) {
      throw Error(Code::kInvalidArgument, "negative");
    }
    outputs.push_back(tensor_of(input.dtype(), input.shape(), values));
  }
  return outputs;
}

void expect_copy(const Responses& responses, const Tensor& input) {
  ASSERT_EQ(responses.size(), 1);
  ASSERT_FALSE(responses[0].error) << responses[0].error->what();
  EXPECT_TRUE(responses[0].final);
  EXPECT_EQ(responses[0].outputs.at(0).shape(), input.shape());
  EXPECT_EQ(values_of<std::int32_t>(responses[0].outputs[0]), values_of<std::int32_t>(input));
}

void expect_error(const Responses& responses, Code code, const std::string& text) {
  ASSERT_EQ(responses.size(), 1);
  ASSERT_TRUE(responses[0].error);
  EXPECT_EQ(responses[0].error->code(), code);
  EXPECT_THAT(responses[0].error->what(), HasSubstr(text));
}

class Batcher : public testing::Test {
 protected:
  std::shared_ptr<const Model> make_model(QueuePolicy policy) {
    return with_function({.policy = policy}, executor,
                         [this](std::span<const Tensor> inputs, const RunOptions&) {
                           calls.push_back(inputs[0].shape());
                           return checked_copy(inputs);
                         });
  }

  const Responses& send(Request request) {
    if (!request.model) request.model = model;
    if (request.outputs.empty()) request.outputs = {0};
    Responses& responses = inboxes.emplace_back();
    infer(std::move(request), [&responses](const Request&, Response response) {
      responses.push_back(std::move(response));
    });
    return responses;
  }

  const Responses& send(const Tensor& input) { return send(Request{.inputs = {input}}); }

  std::list<Responses> inboxes;
  /// The shape of the first input in each call of the model.
  std::vector<Shape> calls;
  ManualExecutor executor;
  std::shared_ptr<const Model> model = make_model({.max_batch_size = 4});
};

TEST_F(Batcher, ALoneRequestRunsAtTheFirstTurn) {
  const Responses& responses = send(counting({1, 3}, 0));
  ASSERT_EQ(executor.waiting(), 1);
  executor.run_one();
  expect_copy(responses, counting({1, 3}, 0));
  EXPECT_EQ(executor.waiting(), 0);
}

TEST_F(Batcher, JoinsWaitingRequestsUpToALimitInRows) {
  const Responses& a = send(counting({2, 3}, 100));
  const Responses& b = send(counting({3, 3}, 200));
  const Responses& c = send(counting({1, 3}, 300));
  const Responses& d = send(counting({1, 3}, 400));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{4, 3}, Shape{3, 3}));
  expect_copy(a, counting({2, 3}, 100));
  expect_copy(b, counting({3, 3}, 200));
  expect_copy(c, counting({1, 3}, 300));
  expect_copy(d, counting({1, 3}, 400));
}

TEST_F(Batcher, ShapesBatchWithTheirLike) {
  for (const std::int64_t length : {5, 7, 5, 7, 5}) send(counting({1, length}, 0));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{3, 5}, Shape{2, 7}));
}

TEST_F(Batcher, EveryInputMustBeAlike) {
  send({.inputs = {counting({1, 2}, 0), counting({1, 5}, 0)}});
  send({.inputs = {counting({1, 2}, 0), counting({1, 6}, 0)}});
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{1, 2}, Shape{1, 2}));
}

TEST_F(Batcher, EachRequestGetsTheOutputsItAskedFor) {
  const Responses& a = send({.inputs = {counting({1}, 1), counting({1}, 2)}, .outputs = {1}});
  const Responses& b = send({.inputs = {counting({1}, 3), counting({1}, 4)}, .outputs = {1, 0}});
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{2}));
  expect_copy(a, counting({1}, 2));
  expect_copy(b, counting({1}, 4));
  EXPECT_EQ(a[0].outputs.size(), 1);
  EXPECT_THAT(values_of<std::int32_t>(b[0].outputs.at(1)), ElementsAre(3));
}

TEST_F(Batcher, InputsThatDisagreeOnRowsAreNeitherJoinedNorSplit) {
  // Together, the first two would have 3 rows in each input and look right.
  send({.inputs = {counting({1}, 0), counting({2}, 0)}});
  send({.inputs = {counting({2}, 0), counting({1}, 0)}});
  send({.inputs = {counting({9}, 0), counting({10}, 0)}});
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{1}, Shape{2}, Shape{9}));
}

TEST_F(Batcher, RowsWithoutDataRunAsOneCall) {
  const Responses& none = send(counting({0, 3}, 0));
  send(counting({std::int64_t{1} << 50, 0}, 0));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{0, 3}, Shape{std::int64_t{1} << 50, 0}));
  expect_copy(none, counting({0, 3}, 0));
}

TEST_F(Batcher, AModelThatDoesNotBatchSeesEachRequestAloneAndWhole) {
  model = make_model({.max_batch_size = 0});
  for (const std::int64_t rows : {1, 1, 100}) send(counting({rows, 2}, 0));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{1, 2}, Shape{1, 2}, Shape{100, 2}));
}

TEST_F(Batcher, ALargeRequestIsSplitAndRejoined) {
  const Responses& large = send(counting({10, 2}, 0));
  const Responses& small = send(counting({1, 2}, 500));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{4, 2}, Shape{4, 2}, Shape{3, 2}));
  expect_copy(large, counting({10, 2}, 0));
  expect_copy(small, counting({1, 2}, 500));
}

TEST_F(Batcher, PiecesMayFinishInAnyOrder) {
  // Each call lets the next piece finish before its own does, as another worker could.
  model = with_function({.policy = {.max_batch_size = 4}}, executor,
                        [this](std::span<const Tensor> inputs, const RunOptions&) {
                          executor.run_all();
                          calls.push_back(inputs[0].shape());
                          return checked_copy(inputs);
                        });
  const Responses& responses = send(counting({9, 2}, 0));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{1, 2}, Shape{4, 2}, Shape{4, 2}));
  expect_copy(responses, counting({9, 2}, 0));
}

TEST_F(Batcher, AFailedPieceEndsItsRequest) {
  const Responses& responses = send(counting({12}, -1));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{4}));
  expect_error(responses, Code::kInvalidArgument, "negative");
}

TEST_F(Batcher, BadDataFailsOnlyItsOwnRequest) {
  const Responses& before = send(counting({1}, 1));
  const Responses& bad = send(counting({1}, -1));
  const Responses& after = send(counting({2}, 2));
  executor.run_all();
  EXPECT_EQ(calls.at(0), Shape{4});
  expect_copy(before, counting({1}, 1));
  expect_error(bad, Code::kInvalidArgument, "negative");
  expect_copy(after, counting({2}, 2));
}

TEST_F(Batcher, CancelledAndExpiredRequestsNeverRun) {
  const CancellationToken token;
  const Responses& cancelled = send({.inputs = {counting({1}, 0)}, .cancellation = token});
  const Responses& expired = send({.inputs = {counting({2}, 0)}, .deadline = Clock::now()});
  token.cancel();
  executor.run_all();
  EXPECT_THAT(calls, IsEmpty());
  expect_error(cancelled, Code::kCancelled, "cancelled");
  expect_error(expired, Code::kUnavailable, "Request timeout expired");
}

TEST_F(Batcher, CancellingStopsASplitRequestMidway) {
  const CancellationToken token;
  const Responses& responses = send({.inputs = {counting({12}, 0)}, .cancellation = token});
  executor.run_one();
  token.cancel();
  executor.run_all();
  EXPECT_EQ(calls.size(), 1);
  expect_error(responses, Code::kCancelled, "cancelled");
}

TEST_F(Batcher, TheQueueIsBoundedInRows) {
  model = make_model({.max_batch_size = 2, .max_queue_size = 5});
  for (int round = 0; round < 2; ++round) {
    const Responses& first = send(counting({4}, 0));
    expect_error(send(counting({2}, 0)), Code::kUnavailable, "Exceeds maximum queue size");
    const Responses& last = send(counting({1}, 7));
    executor.run_all();
    expect_copy(first, counting({4}, 0));
    expect_copy(last, counting({1}, 7));
  }
}

TEST_F(Batcher, AnEmptyQueueTakesARequestAboveItsLimit) {
  model = make_model({.max_batch_size = 2, .max_queue_size = 5});
  const Responses& responses = send(counting({9}, 0));
  executor.run_all();
  expect_copy(responses, counting({9}, 0));
}

TEST_F(Batcher, AbandonedRequestsGiveUpTheirRoom) {
  model = make_model({.max_batch_size = 2, .max_queue_size = 5});
  const CancellationToken token;
  const Responses& gone = send({.inputs = {counting({5}, 0)}, .cancellation = token});
  token.cancel();
  const Responses& next = send(counting({3}, 0));
  const Responses& last = send(counting({2}, 0));
  executor.run_all();
  expect_error(gone, Code::kCancelled, "cancelled");
  expect_copy(next, counting({3}, 0));
  expect_copy(last, counting({2}, 0));
}

TEST_F(Batcher, ModelsTakeTurns) {
  send(counting({12, 1}, 0));
  send({.model = make_model({}), .inputs = {counting({1, 9}, 0)}});
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{4, 1}, Shape{1, 9}, Shape{4, 1}, Shape{4, 1}));
}

TEST_F(Batcher, ARequestPinsItsModelUntilItIsAnswered) {
  const Responses& responses = send(counting({6}, 0));
  const std::weak_ptr<const Model> watched = std::exchange(model, nullptr);
  EXPECT_FALSE(watched.expired());
  executor.run_all();
  expect_copy(responses, counting({6}, 0));
  EXPECT_TRUE(watched.expired());
}

TEST(Job, EndsEveryStreamWithOneFinalResponse) {
  Responses responses;
  const auto sink = [&](const Request&, Response response) {
    responses.push_back(std::move(response));
  };
  Job({}, sink).respond({.final = false});
  ASSERT_EQ(responses.size(), 2);
  EXPECT_FALSE(responses[0].final);
  EXPECT_TRUE(responses[1].final);
  EXPECT_TRUE(responses[1].error);

  Job job({}, sink);
  job.respond({});
  job.respond({});
  EXPECT_EQ(responses.size(), 3);
}

TEST(Workers, ALoneTaskGetsEveryCore) {
  Workers workers(4);
  std::promise<int> share;
  workers.post([&] { share.set_value(workers.thread_share()); });
  EXPECT_EQ(share.get_future().get(), 4);
}

TEST(Workers, UnderLoadEachCoreTakesItsOwnTask) {
  std::latch all_running(4);
  std::latch all_asked(4);
  std::atomic<int> shares = 0;
  {
    Workers workers(4);
    for (int i = 0; i < 4; ++i) {
      workers.post([&] {
        all_running.arrive_and_wait();
        shares += workers.thread_share();
        all_asked.arrive_and_wait();
      });
    }
  }
  EXPECT_EQ(shares, 4);
}

TEST(Workers, ConcurrentCallersEachGetTheirOwnRows) {
  constexpr int kCallers = 4;
  constexpr int kRequests = 200;
  const auto input = [](int tag) { return counting({1 + tag % 11, 1 + tag % 2}, tag * 100); };
  std::vector<Responses> inboxes(kCallers * kRequests);
  {
    Workers workers(3);
    const auto model = with_function(
        {.policy = {.max_batch_size = 8}}, workers,
        [](std::span<const Tensor> inputs, const RunOptions&) { return checked_copy(inputs); });
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (int caller = 0; caller < kCallers; ++caller) {
      callers.emplace_back([&, caller] {
        for (int tag = caller * kRequests; tag < (caller + 1) * kRequests; ++tag) {
          infer({.model = model, .inputs = {input(tag)}, .outputs = {0}},
                [&inboxes, tag](const Request&, Response response) {
                  inboxes[tag].push_back(std::move(response));
                });
        }
      });
    }
  }
  for (int tag = 0; tag < kCallers * kRequests; ++tag) expect_copy(inboxes[tag], input(tag));
}

}  // namespace
}  // namespace ingot::server
