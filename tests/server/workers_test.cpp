#include "server/scheduling/workers.h"

#include <sched.h>

#include <future>
#include <latch>

#include "batcher_fixture.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;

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

TEST(Workers, OnASingleCoreTheyDoNotInterruptWhoeverPosts) {
  int policy = -1;
  std::jthread([&] {
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(sched_getcpu(), &core);
    ASSERT_EQ(sched_setaffinity(0, sizeof core, &core), 0);
    Workers workers(1);
    workers.post([&] { policy = sched_getscheduler(0); });
  }).join();
  EXPECT_EQ(policy, sched_getscheduler(0) == SCHED_OTHER ? SCHED_BATCH : sched_getscheduler(0));
}

TEST(Workers, AnAlarmRingsNoSoonerThanItsTimeWhileEveryWorkerIsBusy) {
  std::promise<Clock::time_point> rung;
  std::latch released(1);
  Workers workers(1);
  workers.post([&] { released.wait(); });
  const auto alarm = workers.make_alarm([&] { rung.set_value(workers.now()); });
  alarm->set(workers.now() + 1h);
  const Clock::time_point time = workers.now() + 5ms;
  alarm->set(time);
  EXPECT_GE(rung.get_future().get(), time);
  released.count_down();
}

TEST(Workers, AnAlarmThatIsPutOffOrDestroyedDoesNotRing) {
  std::latch changed(1);
  std::latch done(1);
  int rings = 0;
  Workers workers(1);
  const Clock::time_point past = workers.now() - 1s;
  // Alarms ring one at a time, earliest first, so this one holds up the others.
  const auto first = workers.make_alarm([&] { changed.wait(); });
  first->set(past);
  workers.make_alarm([&] { ++rings; })->set(past + 1ms);
  const auto put_off = workers.make_alarm([&] { ++rings; });
  put_off->set(past + 1ms);
  put_off->set(past + 1h);
  const auto last = workers.make_alarm([&] { done.count_down(); });
  last->set(past + 2ms);
  changed.count_down();
  done.wait();
  EXPECT_EQ(rings, 0);
}

TEST(Workers, AnAlarmMaySetAndDestroyItselfAsItRings) {
  std::promise<int> total;
  std::unique_ptr<Alarm> alarm;
  Workers workers(1);
  alarm = workers.make_alarm([&, rings = 0]() mutable {
    if (++rings < 3) return alarm->set(workers.now());
    alarm.reset();
    total.set_value(rings);
  });
  alarm->set(workers.now());
  EXPECT_EQ(total.get_future().get(), 3);
}

TEST(Workers, AnAlarmMayOutliveThem) {
  auto held = std::make_shared<int>();
  const std::weak_ptr<int> watched = held;
  auto alarm = Workers(1).make_alarm([held = std::move(held)] { ADD_FAILURE(); });
  alarm->set(Clock::now());
  alarm.reset();
  EXPECT_TRUE(watched.expired());
}

TEST(Workers, AModelMayEndInTheRingThatAnswersItsLastRequest) {
  std::promise<void> ended;
  std::latch let_go(1);
  Responses responses;
  Workers workers(1);
  std::shared_ptr<void> witness(nullptr, [&](void*) { ended.set_value(); });
  infer({.model = with_function({.max_batch_size = 4}, workers,
                                [witness = std::move(witness)](const Tensors& inputs, const auto&) {
                                  return checked_copy(inputs);
                                },
                                {.max_delay = 1h}),
         .inputs = {counting({1}, 0)},
         .timeout = 1ms},
        [&](const Request&, Response response) {
          let_go.wait();
          responses.push_back(std::move(response));
        });
  let_go.count_down();
  ended.get_future().wait();
  expect_error(responses, Code::kUnavailable, "Request timeout expired");
}

TEST(Workers, ConcurrentCallersEachGetTheirOwnRows) {
  constexpr int kCallers = 4;
  constexpr int kRequests = 200;
  const auto input = [](int tag) { return counting({1 + tag % 11, 1 + tag % 2}, tag * 100); };
  const BatchPolicy elaborate{
      .preferred_sizes = {4},
      .max_delay = 100us,
      .preserve_ordering = true,
      .priority_levels = 2,
      .default_priority = 2,
      .default_queue = {.timeout_action = QueuePolicy::TimeoutAction::kDelay,
                        .default_timeout = 50us}};
  for (const BatchPolicy& policy : {BatchPolicy{}, elaborate}) {
    std::vector<Responses> inboxes(kCallers * kRequests);
    std::vector<int> last_answered(kCallers, -1);
    std::latch answered(kCallers * kRequests);
    {
      Workers workers(3);
      const auto model = with_function(
          {.max_batch_size = 8}, workers,
          [](const Tensors& inputs, const RunOptions&) { return checked_copy(inputs); }, policy);
      const auto call = [&](int caller) {
        for (int tag = caller * kRequests; tag < (caller + 1) * kRequests; ++tag) {
          infer({.model = model,
                 .inputs = {input(tag)},
                 .outputs = {0},
                 .priority = static_cast<std::uint64_t>(tag % 3)},
                [&, caller, tag](const Request&, Response response) {
                  if (policy.preserve_ordering) {
                    EXPECT_LT(std::exchange(last_answered[caller], tag), tag);
                  }
                  inboxes[tag].push_back(std::move(response));
                  answered.count_down();
                });
        }
      };
      std::vector<std::jthread> callers(kCallers);
      for (int caller = 0; caller < kCallers; ++caller)
        callers[caller] = std::jthread(call, caller);
      answered.wait();
    }
    for (int tag = 0; tag < kCallers * kRequests; ++tag) expect_copy(inboxes[tag], input(tag));
  }
}

}  // namespace
}  // namespace ingot::server
