// How the batcher joins, splits and answers requests. The rules for waiting have their own tests.
#include <array>

#include "batcher_fixture.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Batcher = BatcherFixture;

TEST_F(Batcher, ALoneRequestRunsAtTheFirstTurn) {
  const Responses& responses = send(counting({1, 3}, 0));
  ASSERT_EQ(executor.waiting(), 1);
  executor.run_one();
  expect_copy(responses, counting({1, 3}, 0));
  EXPECT_EQ(executor.waiting(), 0);
}

TEST_F(Batcher, JoinsWaitingRequestsInOrderUpToALimitInRows) {
  const Responses& a = send(counting({2, 3}, 100));
  const Responses& b = send(counting({3, 3}, 200));
  const Responses& c = send(counting({1, 3}, 300));
  const Responses& d = send(counting({1, 3}, 400));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{2, 3}, Shape{4, 3}, Shape{1, 3}));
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

TEST_F(Batcher, RequestsJoinOnlyIfTheyGiveTheSameInputs) {
  const Tensor row = counting({1}, 0);
  send({.inputs = {row, row, std::nullopt}});
  send({.inputs = {row, std::nullopt, row}});
  send({.inputs = {row, row, std::nullopt}});
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{2}, Shape{1}));
}

TEST_F(Batcher, EachRequestGetsTheOutputsItAskedFor) {
  const Responses& a = send({.inputs = {counting({1}, 1), counting({1}, 2)}, .outputs = {1}});
  const Responses& b = send({.inputs = {counting({1}, 3), counting({1}, 4)}, .outputs = {1, 0}});
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{2}));
  expect_copy(a, counting({1}, 2));
  expect_copy(b, counting({1}, 4));
  EXPECT_EQ(a[0].outputs.size(), 1);
  EXPECT_THAT(values_of<std::int32_t>(b[0].outputs.at(1).value()), ElementsAre(3));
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
  model = with_function({.max_batch_size = 4}, executor,
                        [this](const Tensors& inputs, const RunOptions&) {
                          executor.run_all();
                          calls.push_back(inputs[0]->shape());
                          return checked_copy(inputs);
                        });
  const Responses& responses = send(counting({9, 2}, 0));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{1, 2}, Shape{4, 2}, Shape{4, 2}));
  expect_copy(responses, counting({9, 2}, 0));
}

TEST_F(Batcher, TheTimesOfASplitRequestSpanItsPieces) {
  std::vector<Clock::time_point> moments;
  model =
      with_function({.max_batch_size = 4}, executor, [&](const Tensors& inputs, const RunOptions&) {
        moments.push_back(Clock::now());
        return checked_copy(inputs);
      });
  const Responses& responses = send(counting({9}, 0));
  executor.run_all();
  ASSERT_EQ(moments.size(), 3);
  const ExecutionTimes& times = responses.at(0).times;
  EXPECT_GT(times.start, Clock::time_point{});
  EXPECT_TRUE(std::ranges::is_sorted(std::array{times.start, times.inputs_ready, moments.front(),
                                                moments.back(), times.computed, times.end}));
}

TEST_F(Batcher, StringsAndAbsentInputsAreSplitAndJoined) {
  model = with_function({.max_batch_size = 2}, executor,
                        [this](const Tensors& inputs, const RunOptions&) {
                          EXPECT_FALSE(inputs.at(0));
                          calls.push_back(inputs.at(1)->shape());
                          return std::vector{*inputs[1]};
                        });
  const std::vector<std::string_view> many = {"a", "", "ccc", "dd", "e"};
  const std::vector<std::string_view> one = {"last"};
  const Responses& split = send({.inputs = {std::nullopt, Tensor::of_bytes({5}, many)}});
  const Responses& joined = send({.inputs = {std::nullopt, Tensor::of_bytes({1}, one)}});
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{2}, Shape{2}, Shape{2}));
  EXPECT_EQ(values_of<std::string_view>(split.at(0).outputs.at(0).value()), many);
  EXPECT_EQ(values_of<std::string_view>(joined.at(0).outputs.at(0).value()), one);
}

TEST_F(Batcher, AModelThatLosesRowsIsNeitherJoinedNorSplit) {
  model = with_function({.max_batch_size = 2}, executor, [](const Tensors& inputs, const auto&) {
    return std::vector{inputs[0]->rows(0, 1)};
  });
  const Responses& a = send(counting({1}, 1));
  const Responses& b = send(counting({1}, 2));
  const Responses& large = send(counting({4}, 0));
  executor.run_all();
  expect_copy(a, counting({1}, 1));
  expect_copy(b, counting({1}, 2));
  expect_error(large, Code::kInternal, "a row for each row");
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

TEST_F(Batcher, CountsEachExecutionThatSucceeds) {
  const Responses& joined = send(counting({2}, 0));
  send(counting({1}, 0));
  executor.run_all();
  send(counting({2}, 0));
  send(counting({1}, -1));
  executor.run_all();
  const ModelFigures figures = model->statistics->figures();
  EXPECT_EQ(figures.execution_count, 2);
  EXPECT_THAT(figures.by_batch_size, ElementsAre(testing::Key(2), testing::Key(3)));
  const ExecutionTimes& times = joined.at(0).times;
  EXPECT_GT(times.start, Clock::time_point{});
  EXPECT_TRUE(std::ranges::is_sorted(
      std::array{times.start, times.inputs_ready, times.computed, times.end}));
}

TEST_F(Batcher, CountsTheRequestsThatHaveYetToStart) {
  send(counting({6}, 0));
  send(counting({3}, 0));
  std::vector<std::size_t> counts = {model->scheduler->waiting()};
  while (executor.waiting() > 0) {
    executor.run_one();
    counts.push_back(model->scheduler->waiting());
  }
  EXPECT_THAT(counts, ElementsAre(2, 1, 1, 0));
}

TEST_F(Batcher, CancelledAndExpiredRequestsNeverRun) {
  const CancellationToken token;
  const Responses& cancelled = send({.inputs = {counting({1}, 0)}, .cancellation = token});
  const Responses& expired = send({.inputs = {counting({2}, 0)}, .deadline = executor.now()});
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

}  // namespace
}  // namespace ingot::server
