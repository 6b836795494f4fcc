// Which requests the batcher runs when, on a fake clock.
#include <array>
#include <random>

#include "batcher_fixture.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::IsEmpty;
using Batches = std::vector<std::vector<std::int32_t>>;

constexpr auto kDelay = QueuePolicy::TimeoutAction::kDelay;

class Batching : public BatcherFixture {
 protected:
  /// One row of one element, by which `batches` and `answered_ids` tell it.
  const Responses& send_row(std::int32_t tag, Request request = {}) {
    request.id = std::to_string(tag);
    request.inputs = {counting({1}, tag)};
    return send(std::move(request));
  }

  /// With a worker free before and after.
  void pass(Clock::duration time) {
    executor.run_all();
    executor.advance(time);
    executor.run_all();
  }

  static void expect_expired(const Responses& responses) {
    expect_error(responses, Code::kUnavailable, "Request timeout expired");
  }
};

TEST(PreferredSize, IsTheLargestThatTheRowsReach) {
  constexpr std::array<std::int64_t, 3> kSizes = {8, 2, 4};
  EXPECT_EQ(largest_preferred_size(kSizes, 16, 1), 0);
  EXPECT_EQ(largest_preferred_size(kSizes, 16, 7), 4);
  EXPECT_EQ(largest_preferred_size(kSizes, 16, 100), 8);
  EXPECT_EQ(largest_preferred_size(kSizes, 6, 100), 4);
  EXPECT_EQ(largest_preferred_size({}, 16, 15), 0);
  EXPECT_EQ(largest_preferred_size({}, 16, 100), 16);
}

TEST_F(Batching, SendsTheLargestPreferredSizeAndThenTheRest) {
  model = make_model({.max_batch_size = 8, .preferred_sizes = {2, 4}});
  for (int tag = 0; tag < 7; ++tag) send_row(tag);
  executor.run_all();
  EXPECT_EQ(batches, (Batches{{0, 1, 2, 3}, {4, 5}, {6}}));
}

TEST_F(Batching, TheDelayRunsFromTheOldestRequest) {
  model = make_model({.max_batch_size = 4, .max_delay = 100us});
  send_row(1);
  pass(60us);
  send_row(2);
  pass(39us);
  EXPECT_THAT(batches, IsEmpty());
  pass(1us);
  EXPECT_EQ(batches, (Batches{{1, 2}}));

  send_row(3);
  pass(99us);
  EXPECT_EQ(batches.size(), 1);
  pass(1us);
  EXPECT_EQ(batches, (Batches{{1, 2}, {3}}));
}

TEST_F(Batching, APreferredSizeEndsTheDelay) {
  model = make_model({.max_batch_size = 8, .preferred_sizes = {2}, .max_delay = 1s});
  for (int tag = 0; tag < 3; ++tag) send_row(tag);
  executor.run_all();
  EXPECT_EQ(batches, (Batches{{0, 1}}));
  pass(1s);
  EXPECT_EQ(batches, (Batches{{0, 1}, {2}}));
}

TEST_F(Batching, AFullOrOverflowingBatchEndsTheDelay) {
  model = make_model({.max_batch_size = 4, .max_delay = 1s});
  send(counting({3}, 0));
  send(counting({2}, 0));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{3}));
  send(counting({2}, 0));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{3}, Shape{4}));
}

TEST_F(Batching, ABatchWaitsOnlyWhileItCanStillReachAPreferredSize) {
  model = make_model({.max_batch_size = 16, .preferred_sizes = {2, 5}, .max_delay = 1s});
  send(counting({3}, 0));
  executor.run_all();
  EXPECT_THAT(calls, IsEmpty());
  send(counting({3}, 0));
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{6}));
}

TEST_F(Batching, AShapeThatWaitsHoldsBackNoOther) {
  model = make_model({.max_batch_size = 2, .max_delay = 100us});
  send(counting({1, 5}, 0));
  pass(30us);
  send(counting({1, 6}, 0));
  send(counting({1, 7}, 0));
  send(counting({1, 7}, 0));
  pass(69us);
  EXPECT_THAT(calls, ElementsAre(Shape{2, 7}));
  pass(1us);
  EXPECT_THAT(calls, ElementsAre(Shape{2, 7}, Shape{1, 5}));
  pass(30us);
  EXPECT_THAT(calls, ElementsAre(Shape{2, 7}, Shape{1, 5}, Shape{1, 6}));
}

TEST_F(Batching, ARequestThatCannotBeJoinedDoesNotWait) {
  model = make_model({.max_batch_size = 4, .max_delay = 1s});
  send(counting({0}, 0));
  send({.model = make_model({.max_batch_size = 0, .max_delay = 1s}), .inputs = {counting({1}, 0)}});
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{0}, Shape{1}));
}

TEST_F(Batching, ACancelledRequestDoesNotFillABatch) {
  model = make_model({.max_batch_size = 2, .max_delay = 1s});
  const CancellationToken token;
  const Responses& gone = send_row(1, {.cancellation = token});
  token.cancel();
  send_row(2);
  executor.run_all();
  expect_error(gone, Code::kCancelled, "cancelled");
  send_row(3);
  executor.run_all();
  EXPECT_EQ(batches, (Batches{{2, 3}}));
}

TEST_F(Batching, DrainingEndsEveryDelay) {
  model = make_model({.max_batch_size = 4,
                      .max_delay = std::chrono::microseconds::max(),
                      .preserve_ordering = true});
  send_row(1);
  pass(1h);
  EXPECT_EQ(model->scheduler->waiting(), 1);
  model->scheduler->drain();
  executor.run_all();
  send_row(2);
  executor.run_all();
  EXPECT_EQ(batches, (Batches{{1}, {2}}));
}

TEST_F(Batching, HigherPrioritiesRunFirstAndOthersTakeTheDefault) {
  model = make_model({.max_batch_size = 2, .priority_levels = 3, .default_priority = 2});
  send_row(1, {.priority = 3});
  send_row(2, {.priority = 0});
  send_row(3, {.priority = 4});
  send_row(4, {.priority = 2});
  send_row(5, {.priority = 1});
  executor.run_all();
  EXPECT_EQ(batches, (Batches{{5, 2}, {3, 4}, {1}}));
}

TEST_F(Batching, PriorityDecidesBetweenShapes) {
  model = make_model({.max_batch_size = 4, .priority_levels = 2, .default_priority = 2});
  send(counting({1, 5}, 0));
  send(counting({1, 6}, 0));
  send({.inputs = {counting({1, 6}, 0)}, .priority = 1});
  executor.run_all();
  EXPECT_THAT(calls, ElementsAre(Shape{2, 6}, Shape{1, 5}));
}

TEST_F(Batching, AnUrgentRequestPassesBetweenThePiecesOfAnother) {
  model = make_model({.max_batch_size = 2, .priority_levels = 2, .default_priority = 2});
  send(counting({6}, 0));
  executor.run_one();
  send_row(9, {.priority = 1});
  executor.run_all();
  EXPECT_EQ(batches, (Batches{{0, 1}, {9}, {2, 3}, {4, 5}}));
}

TEST_F(Batching, WithoutLevelsPriorityChangesNothing) {
  send_row(1, {.priority = 2});
  send_row(2, {.priority = 1});
  executor.run_all();
  EXPECT_EQ(batches, (Batches{{1, 2}}));
}

TEST_F(Batching, ARequestExpiresOnTimeWithNoWorkerFree) {
  const Responses& patient = send_row(1);
  const Responses& timed = send_row(2, {.timeout = 200us});
  const Responses& due = send_row(3, {.deadline = executor.now() + 100us});
  executor.advance(99us);
  EXPECT_THAT(due, IsEmpty());
  executor.advance(1us);
  expect_expired(due);
  executor.advance(99us);
  EXPECT_THAT(timed, IsEmpty());
  executor.advance(1us);
  expect_expired(timed);
  EXPECT_EQ(model->scheduler->waiting(), 1);
  executor.run_all();
  expect_copy(patient, counting({1}, 1));
  EXPECT_EQ(batches, (Batches{{1}}));
}

TEST_F(Batching, ARequestMayShortenTheDefaultTimeoutIfThatIsAllowed) {
  model = make_model({.default_queue = {.default_timeout = 100us}});
  const Responses& shorter = send_row(1, {.timeout = 10us});
  const Responses& longer = send_row(2, {.timeout = 1s});
  model =
      make_model({.default_queue = {.default_timeout = 100us, .allow_timeout_override = false}});
  const Responses& overruled = send_row(3, {.timeout = 10us});
  executor.advance(99us);
  EXPECT_THAT(answered_ids, ElementsAre("1"));
  executor.advance(1us);
  for (const Responses& responses : {shorter, longer, overruled}) expect_expired(responses);
}

TEST_F(Batching, ADelayedRequestGoesBehindOthersOfItsPriorityOnly) {
  model = make_model({.max_batch_size = 4,
                      .priority_levels = 2,
                      .default_priority = 1,
                      .default_queue = {.timeout_action = kDelay}});
  send_row(1, {.priority = 2});
  send_row(2, {.timeout = 10us});
  executor.advance(10us);
  send_row(3);
  executor.run_all();
  EXPECT_EQ(batches, (Batches{{3, 2, 1}}));
}

TEST_F(Batching, ADelayedRequestStillHasItsDeadline) {
  model = make_model({.default_queue = {.timeout_action = kDelay, .default_timeout = 10us}});
  const Responses& responses = send_row(1, {.deadline = executor.now() + 20us});
  executor.advance(19us);
  EXPECT_THAT(responses, IsEmpty());
  executor.advance(1us);
  expect_expired(responses);
}

TEST_F(Batching, OnceASplitRequestHasStartedOnlyItsDeadlineEndsIt) {
  const Responses& timed = send({.inputs = {counting({12}, 0)}, .timeout = 10us});
  executor.run_one();
  executor.advance(1s);
  executor.run_all();
  expect_copy(timed, counting({12}, 0));

  const Responses& due = send({.inputs = {counting({12}, 0)}, .deadline = executor.now() + 10us});
  executor.run_one();
  executor.advance(10us);
  expect_expired(due);
  executor.run_all();
  EXPECT_EQ(calls.size(), 3 + 1);
}

TEST_F(Batching, EachPriorityHasItsOwnPolicy) {
  model = make_model({.priority_levels = 3,
                      .default_priority = 3,
                      .default_queue = {.max_queue_size = 3},
                      .queue_by_priority = {{1, {.default_timeout = 10us}}}});
  for (int round = 0; round < 2; ++round) {
    const Responses& urgent = send({.inputs = {counting({9}, 0)}, .priority = 1});
    send(counting({2}, 0));
    expect_error(send(counting({2}, 0)), Code::kUnavailable,
                 "Exceeds maximum queue size: 2 rows are waiting, 2 more came, and the limit is 3");
    send(counting({1}, 0));
    send({.inputs = {counting({3}, 0)}, .priority = 2});
    executor.advance(10us);
    expect_expired(urgent);
    executor.run_all();
  }
  EXPECT_THAT(calls, ElementsAre(Shape{6}, Shape{6}));
}

TEST_F(Batching, ALongFullQueueIsSearchedForCancelledRequestsOnlyNowAndThen) {
  model = make_model({.max_queue_size = 1000, .default_queue = {.max_queue_size = 1000}});
  const CancellationToken token;
  for (int tag = 0; tag < 999; ++tag) send_row(tag);
  const Responses& gone = send_row(999, {.cancellation = token});
  expect_error(send_row(0), Code::kUnavailable, "--max-queue-size");
  token.cancel();
  expect_error(send_row(0), Code::kUnavailable, "--max-queue-size");
  executor.advance(1ms);
  const Responses& admitted = send_row(7);
  expect_error(gone, Code::kCancelled, "cancelled");
  executor.run_all();
  expect_copy(admitted, counting({1}, 7));
}

TEST_F(Batching, OrderedResponsesWaitForEarlierRequests) {
  model = make_model({.max_batch_size = 1,
                      .preserve_ordering = true,
                      .priority_levels = 2,
                      .default_priority = 2});
  send_row(1);
  send_row(-2, {.priority = 1});
  const Responses& last = send_row(3, {.priority = 1});
  executor.run_one();
  executor.run_one();
  EXPECT_THAT(answered_ids, IsEmpty());
  executor.run_one();
  EXPECT_EQ(batches, (Batches{{-2}, {3}, {1}}));
  EXPECT_THAT(answered_ids, ElementsAre("1", "-2", "3"));
  expect_copy(last, counting({1}, 3));
}

TEST_F(Batching, ARefusalNeitherWaitsItsTurnNorHoldsUpOthers) {
  model = make_model({.max_batch_size = 1,
                      .max_queue_size = 3,
                      .preserve_ordering = true,
                      .priority_levels = 2,
                      .default_priority = 2});
  const std::weak_ptr<const Model> watched = model;
  send_row(1, {.timeout = 20us});
  send_row(2, {.timeout = 10us});
  send_row(3, {.priority = 1});
  send_row(4);
  model.reset();
  executor.run_one();
  executor.advance(20us);
  EXPECT_THAT(answered_ids, ElementsAre("4", "2", "1", "3"));
  EXPECT_TRUE(watched.expired());
}

TEST_F(Batching, UsesTheClockAndTheAlarmOnlyWhenItMust) {
  struct CountingExecutor final : Executor {
    struct CountingAlarm final : Alarm {
      explicit CountingAlarm(int& count) : settings(count) {}
      void set(Clock::time_point) override { ++settings; }
      int& settings;
    };
    void post(std::function<void()> task) override { tasks.post(std::move(task)); }
    [[nodiscard]] int thread_share() const override { return 1; }
    [[nodiscard]] Clock::time_point now() const override { return tasks.now() + 1us * readings++; }
    [[nodiscard]] std::unique_ptr<Alarm> make_alarm(std::function<void()>) override {
      return std::make_unique<CountingAlarm>(settings);
    }
    ManualExecutor tasks;
    mutable int readings = 0;
    int settings = 0;
  } counter;
  const auto plain =
      with_function({.max_batch_size = 4}, counter,
                    [](const Tensors& inputs, const RunOptions&) { return checked_copy(inputs); });
  const auto call_ten_times = [&](std::chrono::microseconds timeout) {
    for (int tag = 0; tag < 10; ++tag) {
      const Responses& responses = send_row(tag, {.model = plain, .timeout = timeout});
      counter.tasks.run_all();
      expect_copy(responses, counting({1}, tag));
    }
  };
  call_ten_times(0us);
  EXPECT_EQ(counter.readings, 0);
  EXPECT_EQ(counter.settings, 0);
  call_ten_times(1s);
  EXPECT_EQ(counter.settings, 1);
}

TEST_F(Batching, RandomTrafficKeepsEveryPromise) {
  struct Sent {
    Tensor input;
    const Responses* responses;
    CancellationToken token;
    Clock::time_point deadline;
  };
  for (unsigned seed = 0; seed < 32; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    std::vector<Sent> sent;
    const auto run = [&](const Tensors& inputs, const RunOptions&) {
      EXPECT_LE(inputs[0]->shape()[0], 6);
      for (const std::int32_t value : inputs[0]->elements<std::int32_t>()) {
        EXPECT_FALSE(sent.at(value / 100).token.cancelled());
        EXPECT_GT(sent.at(value / 100).deadline, executor.now());
      }
      return checked_copy(inputs);
    };
    model = with_function(
        {.max_batch_size = 6}, executor, run,
        {.max_queue_size = 60,
         .preferred_sizes = seed & 1 ? Shape{2, 5} : Shape{},
         .max_delay = seed & 2 ? 40us : 0us,
         .preserve_ordering = (seed & 4) != 0,
         .priority_levels = 3,
         .default_priority = 2,
         .default_queue = {.default_timeout = seed & 8 ? 90us : 0us, .max_queue_size = 30},
         .queue_by_priority = {{3, {.timeout_action = kDelay, .default_timeout = 20us}}}});

    for (int tag = 0; tag < 200; ++tag) {
      Sent& next = sent.emplace_back(
          Sent{.input = counting({1 + below(below(8) == 0 ? 15 : 3), 1 + below(3)}, tag * 100),
               .deadline = deadline_after(executor.now(), below(4) == 0 ? 1us * below(80) : 0us)});
      next.responses = &send({.inputs = {next.input},
                              .priority = static_cast<std::uint64_t>(below(5)),
                              .deadline = next.deadline,
                              .cancellation = next.token});
      if (below(6) == 0) sent[std::max(0, tag - below(10))].token.cancel();
      executor.advance(1us * below(10));
      if (executor.waiting() > 0 && below(seed & 16 ? 4 : 1) == 0) executor.run_one();
    }
    pass(40us);

    EXPECT_EQ(model->scheduler->waiting(), 0);
    int successes = 0;
    for (const Sent& request : sent) {
      ASSERT_EQ(request.responses->size(), 1);
      if (const std::optional<Error>& error = request.responses->front().error) {
        EXPECT_TRUE(error->code() == Code::kUnavailable || request.token.cancelled());
      } else {
        expect_copy(*request.responses, request.input);
        ++successes;
      }
    }
    EXPECT_GT(successes, 50);
  }
}

}  // namespace
}  // namespace ingot::server
