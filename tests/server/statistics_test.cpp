#include "server/observability/statistics.h"

#include <gmock/gmock.h>

#include "held_model.h"
#include "server/observability/metrics.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

constexpr Clock::time_point kArrival{1h};
constexpr ExecutionTimes kTimes = {kArrival + 10us, kArrival + 11us, kArrival + 31us,
                                   kArrival + 34us};
constexpr Outcome kSuccess = {
    .arrived = kArrival, .answered = kArrival + 50us, .rows = 3, .times = kTimes};

TEST(Statistics, CountsEachRequestOfABatchAndTheBatchOnce) {
  Statistics statistics;
  statistics.count_execution(6, kTimes);
  statistics.count_request(kSuccess);
  statistics.count_request(kSuccess);

  const ModelFigures figures = statistics.figures();
  EXPECT_EQ(figures.inference_count, 6);
  EXPECT_EQ(figures.execution_count, 1);
  EXPECT_THAT(figures.success, FieldsAre(2, 100'000));
  EXPECT_THAT(figures.queue, FieldsAre(2, 20'000));
  EXPECT_THAT(figures.compute,
              FieldsAre(FieldsAre(2, 2'000), FieldsAre(2, 40'000), FieldsAre(2, 6'000)));
  EXPECT_THAT(figures.by_batch_size.at(6),
              FieldsAre(FieldsAre(1, 1'000), FieldsAre(1, 20'000), FieldsAre(1, 3'000)));
}

TEST(Statistics, CacheHitIsASuccessThatComputesNothing) {
  Statistics statistics;
  Outcome miss = kSuccess;
  miss.cache = CacheUse{.hit = false, .time = 2us};
  statistics.count_request(miss);
  statistics.count_request(
      {.arrived = kArrival, .answered = kArrival + 5us, .rows = 3, .cache = CacheUse{true, 4us}});

  const ModelFigures figures = statistics.figures();
  EXPECT_EQ(figures.inference_count, 3);
  EXPECT_THAT(figures.success, FieldsAre(2, 55'000));
  EXPECT_THAT(figures.queue, FieldsAre(2, 10'000));
  EXPECT_THAT(figures.compute.infer, FieldsAre(1, 20'000));
  EXPECT_THAT(figures.cache_hit, FieldsAre(1, 4'000));
  EXPECT_THAT(figures.cache_miss, FieldsAre(1, 2'000));
}

TEST(Statistics, FailureCountsOnlyAsThatAndUnderItsReason) {
  Statistics statistics;
  const auto count = [&](int times, Code code, const ExecutionTimes& execution) {
    for (int i = 0; i < times; ++i) {
      statistics.count_request(
          {.arrived = kArrival, .answered = kArrival + 1us, .times = execution, .error = code});
    }
  };
  count(1, Code::kUnavailable, {});
  count(2, Code::kCancelled, kTimes);
  count(3, Code::kUnavailable, kTimes);
  count(4, Code::kInvalidArgument, {});

  const ModelFigures figures = statistics.figures();
  EXPECT_THAT(figures.failures, ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(figures.fail, FieldsAre(10, 10'000));
  EXPECT_EQ(figures.success.count + figures.queue.count + figures.inference_count, 0);
}

TEST(Infer, CountsAStreamOnceAndBeforeItsEndIsSeen) {
  const auto scheduler = std::make_shared<HeldJobs>();
  const auto model = with_scheduler({.decoupled = true}, scheduler);
  std::vector<std::uint64_t> successes;
  infer({.model = model}, [&](const Request&, const Response&) {
    successes.push_back(model->statistics->figures().success.count);
  });
  Job job = scheduler->take();
  job.respond({.outputs = {Tensor()}, .final = false});
  job.respond({.outputs = {Tensor()}, .final = false, .times = kTimes});
  job.respond({});

  EXPECT_THAT(successes, ElementsAre(0, 0, 1));
  const ModelFigures figures = model->statistics->figures();
  EXPECT_THAT(figures.compute.infer, FieldsAre(1, 20'000));
  EXPECT_THAT(figures.first_response.counts, testing::Contains(0).Times(4));
  EXPECT_THAT(figures.first_response.counts, testing::Contains(1));
}

TEST(Infer, AnswersOnceIfTheSchedulerThrows) {
  struct Throwing final : Scheduler {
    void enqueue(Job) override { throw std::bad_alloc(); }
    [[nodiscard]] std::size_t waiting() const override { return 0; }
  };
  std::vector<bool> failed;
  infer(
      {.model = with_scheduler({}, std::make_shared<Throwing>())},
      [&](const Request&, const Response& answer) { failed.push_back(answer.error.has_value()); });
  EXPECT_THAT(failed, ElementsAre(true));
}

TEST(Metrics, BucketsAreCumulativeAndHoldTheirUpperBound) {
  const auto model = with_scheduler({.name = "m"}, std::make_shared<HeldJobs>());
  model->statistics->count_request(kSuccess);
  for (const int rows : {2, 3, 5000}) model->statistics->count_execution(rows, kTimes);
  Repository repository;
  repository.publish("m", {model});

  const std::string text = Metrics().text(repository);
  for (const char* line : {
           R"(ingot_request_duration_seconds_bucket{model="m",version="1",le="2.5e-05"} 0)",
           R"(ingot_request_duration_seconds_bucket{model="m",version="1",le="5e-05"} 1)",
           R"(ingot_request_duration_seconds_sum{model="m",version="1"} 5e-05)",
           R"(ingot_batch_size_bucket{model="m",version="1",le="2"} 1)",
           R"(ingot_batch_size_bucket{model="m",version="1",le="1024"} 2)",
           R"(ingot_batch_size_bucket{model="m",version="1",le="+Inf"} 3)",
           R"(ingot_batch_size_sum{model="m",version="1"} 5005)",
           R"(nv_inference_compute_infer_duration_us{model="m",version="1"} 20)",
       }) {
    EXPECT_THAT(text, HasSubstr(std::string(line) + "\n"));
  }
}

TEST(Metrics, AnyNameStaysOneLabel) {
  const std::string name = "a\"b\\c\nd\xff";
  Repository repository;
  repository.publish(name, {with_scheduler({.name = name}, std::make_shared<HeldJobs>())});
  EXPECT_THAT(Metrics().text(repository), HasSubstr(R"({model="a\"b\\c\nd�",version="1"} 0)"));
}

}  // namespace
}  // namespace ingot::server
