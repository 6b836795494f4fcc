// Instance threads, readiness, iterative sequences and stopping.
#include <set>

#include "hosted_fixture.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

constexpr const char* kTwo = R"("instance_group": [{"count": 2}])";
constexpr const char* kSequences =
    R"("sequence_batching": {"max_sequence_idle_microseconds": 600000000})";
constexpr const char* kIterative = R"("sequence_batching": {"iterative_sequence": true})";
constexpr const char* kWarmUp = R"("model_warmup": [{"batch_size": 1, "inputs":
    {"x": {"data_type": "TYPE_INT32", "dims": [1], "zero_data": true}}}])";

class Instances : public Hosted {
 protected:
  /// A request whose x is 1 waits at the gate.
  void hold_ones() {
    script->run = [gate = gate, run = script->run](const Hosting& hosting, Job& job) {
      if (input_of(job) == 1) gate->pass();
      run(hosting, job);
    };
  }
};

TEST_F(Instances, AreNamedAsUnderTritonAndEachKeepsToOneThread) {
  std::vector<std::string> names;
  std::mutex mutex;
  std::map<std::size_t, std::set<std::thread::id>> threads;
  script->load = [&](const Hosting& hosting) { names.push_back(hosting.name); };
  script->run = [&, run = script->run](const Hosting& hosting, Job& job) {
    const std::lock_guard lock(mutex);
    threads[hosting.index].insert(std::this_thread::get_id());
    run(hosting, job);
  };
  hold_ones();
  add(fmt::format(R"("instance_group": [{{"count": 2}}, {{"name": "extra"}}], {})", kWarmUp));
  EXPECT_THAT(names, ElementsAre("m_0_0", "m_0_1", "extra_0"));
  EXPECT_EQ(threads.size(), 3) << "each is warmed up";

  std::vector<std::future<std::string>> answers(30);
  for (auto& answer : answers) answer = ask({}, 1);
  ASSERT_TRUE(gate->await(3)) << "more run at once than the server has cores";
  gate->open();
  std::set<std::string> answerers;
  for (auto& answer : answers) answerers.insert(get(std::move(answer)));
  EXPECT_THAT(answerers, ElementsAre("0", "1", "2"));
  std::set<std::thread::id> all = {std::this_thread::get_id()};
  for (const auto& [index, own] : threads) all.insert(own.begin(), own.end());
  EXPECT_EQ(all.size(), 4);
}

TEST_F(Instances, AnUnreadyOneLeavesTheQueueToTheOthers) {
  hold_ones();
  add(kTwo);
  server().manager().start();
  script->unready = 0b01;
  auto held = ask({}, 1);
  ASSERT_TRUE(gate->await(1));
  std::vector<std::future<std::string>> waiting(20);
  for (auto& answer : waiting) answer = ask();
  EXPECT_TRUE(server().service().ready());
  EXPECT_TRUE(server().service().model_ready("m", ""));

  // It takes the queue up again without a new request to wake it.
  script->unready = 0;
  for (auto& answer : waiting) EXPECT_EQ(get(std::move(answer)), "0");
  gate->open();
  EXPECT_EQ(get(std::move(held)), "1");
}

TEST_F(Instances, WithNoneReadyRequestsFailAndReadinessSaysWhy) {
  hold_ones();
  add(kTwo);
  server().manager().start();
  script->unready = 0b01;
  auto held = ask({}, 1);
  ASSERT_TRUE(gate->await(1));
  auto waiting = ask();
  script->unready = 0b11;
  EXPECT_EQ(get(std::move(waiting)), "model 'm' version 1 is not ready: it is ill");
  EXPECT_THAT(get(ask()), HasSubstr("it is ill"));
  EXPECT_FALSE(server().service().ready());
  EXPECT_FALSE(server().service().model_ready("m", "1"));
  EXPECT_THAT(server().manager().index(false),
              ElementsAre(FieldsAre("m", "1", "UNAVAILABLE", "it is ill")));

  script->unready = 0b10;
  EXPECT_EQ(get(ask()), "0");
  EXPECT_TRUE(server().service().ready());
  EXPECT_THAT(server().manager().index(true), ElementsAre(FieldsAre("m", "1", "READY", "")));
  gate->open();
  EXPECT_EQ(get(std::move(held)), "1");
}

TEST_F(Instances, RequestsThatGatherCompanyFailWhenNoneIsReady) {
  add(R"("max_batch_size": 8, "dynamic_batching": {"max_queue_delay_microseconds": 3600000000})");
  std::promise<std::string> error;
  start_call(
      server().service(), {.model = "m", .inputs = {{"x", number(0).reshaped({1, 1})}}}, {},
      [&](const Answer& answer) { error.set_value(answer.error ? answer.error->what() : ""); });
  script->unready = 1;
  EXPECT_EQ(get(error.get_future()), "model 'm' version 1 is not ready: it is ill");
  destroy_server();
}

TEST_F(Instances, ASequenceStartsOnAReadyOneAndEndsWithIt) {
  add(fmt::format("{}, {}", kTwo, kSequences));
  script->unready = 0b01;
  EXPECT_EQ(get(ask(step(7, true))), "1");
  script->unready = 0b10;
  EXPECT_THAT(get(ask(step(7))), HasSubstr("not ready: it is ill"));
  script->unready = 0;
  EXPECT_THAT(get(ask(step(7))), HasSubstr("must specify the START flag"));
}

TEST_F(Instances, SequencesWithoutAPlaceFailWhenNoneIsReady) {
  add(kSequences);
  EXPECT_EQ(get(ask(step(1, true))), "0");
  auto without_place = ask(step(2, true));
  script->unready = 1;
  EXPECT_THAT(get(std::move(without_place)), HasSubstr("not ready: it is ill"));
}

TEST_F(Instances, TheLastRequestOfAModelMayReleaseItOnItsOwnThread) {
  std::thread::id ran;
  std::thread::id finalized;
  script->run = [&, run = script->run](const Hosting& hosting, Job& job) {
    ran = std::this_thread::get_id();
    run(hosting, job);
  };
  script->finalize = [&] { finalized = std::this_thread::get_id(); };
  hold_ones();
  add();
  auto held = ask({}, 1);
  ASSERT_TRUE(gate->await(1));
  const_cast<Repository&>(server().repository()).publish("m", {});
  EXPECT_EQ(script->finalized, 0);
  gate->open();
  EXPECT_EQ(get(std::move(held)), "0");
  ASSERT_TRUE(eventually([&] { return script->finalized == 1; }));
  EXPECT_EQ(finalized, ran);
}

TEST_F(Instances, ASlowFinalizerHoldsUpOnlyTheServersDestructor) {
  script->finalize = [gate = gate] { gate->pass(); };
  add(kTwo);
  const_cast<Repository&>(server().repository()).publish("m", {});
  ASSERT_TRUE(gate->await(2));
  auto destruction = std::async(std::launch::async, [&] { destroy_server(); });
  EXPECT_EQ(destruction.wait_for(50ms), std::future_status::timeout);
  gate->open();
  destruction.get();
  EXPECT_EQ(script->finalized, 2);
}

TEST_F(Instances, AFailedLoadFinalizesThoseThatHadLoaded) {
  script->load = [](const Hosting& hosting) {
    if (hosting.index == 1) throw Error(Code::kInternal, "no second");
  };
  EXPECT_THAT([&] { add(kTwo); }, testing::ThrowsMessage<Error>("no second"));
  EXPECT_TRUE(eventually([&] { return script->finalized == 1; }));
  EXPECT_TRUE(server().manager().index(false).empty());
}

TEST_F(Instances, TheCacheKeepsAResponseWithAGap) {
  options.cache_size = 1 << 20;
  std::atomic<int> runs = 0;
  script->run = [&](const Hosting&, Job& job) {
    ++runs;
    job.respond({.outputs = Tensors(1)});
  };
  add(R"("response_cache": {"enable": true})");
  EXPECT_EQ(get(ask()), "nothing");
  EXPECT_EQ(get(ask()), "nothing");
  EXPECT_EQ(runs, 1);
}

TEST_F(Instances, AStateOfAnotherTypeEndsItsSequence) {
  script->run = [](const Hosting&, Job& job) {
    job.respond({.outputs = {number(0), tensor_of<float>(DType::kFloat32, {1}, {0})}});
  };
  add(R"("sequence_batching": {"state": [
      {"input_name": "in", "output_name": "out", "data_type": "TYPE_INT32", "dims": [1]}]})");
  EXPECT_THAT(get(ask(step(1, true))), HasSubstr("next state as FP32: expected INT32"));
}

using Iterations = Hosted;

TEST_F(Iterations, ARequestKeepsItsPlaceUntilItIsNoLongerRescheduled) {
  std::vector<std::string> seen;
  int left = 0;
  script->run = [&](const Hosting& hosting, Job& job) {
    gate->pass();
    const SequenceStep step = job.request().sequence.value();
    seen.push_back(fmt::format("{}{}", std::get<std::uint64_t>(step.id), step.start ? "s" : ""));
    if (step.start) left = input_of(job);
    if (--left > 0) return hosting.reschedule(std::move(job));
    job.respond({.outputs = {number(input_of(job))}});
  };
  add(kIterative);
  auto first = ask({}, 3);
  auto second = ask({}, 2);
  auto named = ask(step(9, true), 2);
  gate->open();
  EXPECT_EQ(get(std::move(first)), "3");
  EXPECT_EQ(get(std::move(second)), "2");
  EXPECT_EQ(get(std::move(named)), "2");
  EXPECT_THAT(seen, ElementsAre("1s", "1", "1", "2s", "2", "9s", "9"));
  EXPECT_THAT(get(ask(step(9))), HasSubstr("each request is a sequence of its own"));
}

TEST_F(Iterations, CancellingEndsAnEndlessOneAndFreesItsPlace) {
  std::atomic<int> runs = 0;
  script->run = [&](const Hosting& hosting, Job& job) {
    ++runs;
    if (input_of(job) == 0) return hosting.reschedule(std::move(job));
    job.respond({.outputs = {number(5)}});
  };
  add(fmt::format("{}, {}", kIterative, kWarmUp));
  EXPECT_EQ(runs, 1) << "a warm-up runs once";
  auto endless = ask();
  ASSERT_TRUE(eventually([&] { return runs > 10; }));
  last_call.cancel();
  EXPECT_THAT(get(std::move(endless)), HasSubstr("cancelled"));
  EXPECT_EQ(get(ask({}, 1)), "5");
}

class Stopping : public Instances {
 protected:
  /// A request whose x is 1 gets stuck, and is failed by an interruption.
  void get_stuck_on_ones() {
    const auto held = std::make_shared<std::optional<Job>>();
    script->run = [held, gate = gate, run = script->run](const Hosting& hosting, Job& job) {
      if (input_of(job) != 1) return run(hosting, job);
      held->emplace(std::move(job));
      gate->pass();
    };
    script->interrupt = [held] {
      if (*held) (*held)->fail(Error(Code::kUnavailable, "interrupted"));
      held->reset();
    };
  }
};

TEST_F(Stopping, LetsCallsThatHaveBegunFinish) {
  options.exit_timeout = kPatience;
  script->interrupt = [] { ADD_FAILURE() << "interrupted"; };
  hold_ones();
  add();
  auto running = ask({}, 1);
  auto waiting = ask();
  ASSERT_TRUE(gate->await(1));
  auto stop = std::async(std::launch::async, [&] { server().stop(); });
  EXPECT_EQ(stop.wait_for(50ms), std::future_status::timeout);
  gate->open();
  stop.get();
  EXPECT_EQ(waiting.wait_for(0s), std::future_status::ready);
  EXPECT_EQ(get(std::move(running)), "0");
  EXPECT_EQ(get(std::move(waiting)), "0");
}

TEST_F(Stopping, LeavesAStuckThreadBehindAndFinalizesTheRest) {
  options.exit_timeout = 1ms;
  get_stuck_on_ones();
  add();
  const auto idle = std::make_shared<Script>();
  idle->interrupt = [] { ADD_FAILURE() << "an idle model was interrupted"; };
  add("", "idle", 1, idle);
  auto stuck = ask({}, 1);
  ASSERT_TRUE(gate->await(1));
  std::vector<std::future<std::string>> waiting(20'000);
  for (auto& answer : waiting) answer = ask();

  server().stop();
  EXPECT_EQ(get(std::move(stuck)), "interrupted");
  for (auto& answer : waiting) ASSERT_THAT(get(std::move(answer)), HasSubstr("is stopping"));
  destroy_server();
  EXPECT_EQ(idle->finalized, 1);
  EXPECT_EQ(script->finalized, 0);

  gate->open();
  EXPECT_TRUE(eventually([&] { return script->finalized == 1; }));
}

TEST_F(Stopping, FailsTheSequencesThatWaitForAStuckInstance) {
  options.exit_timeout = 1ms;
  get_stuck_on_ones();
  add(kSequences);
  auto stuck = ask(step(1, true), 1);
  ASSERT_TRUE(gate->await(1));
  auto waiting = ask(step(2, true));
  server().stop();
  EXPECT_EQ(get(std::move(stuck)), "interrupted");
  EXPECT_EQ(waiting.wait_for(0s), std::future_status::ready);
  EXPECT_THAT(get(std::move(waiting)), HasSubstr("is stopping"));
}

TEST_F(Stopping, GivesUpOnAFinalizerThatNeverReturns) {
  options.models.loader.python.finalize_timeout = 1ms;
  script->finalize = [gate = gate] { gate->pass(); };
  add();
  destroy_server();
  EXPECT_EQ(script->finalized, 0);
  gate->open();
  EXPECT_TRUE(eventually([&] { return script->finalized == 1; }));
}

TEST_F(Stopping, EndsALoadWhoseWarmUpIsStuck) {
  script->run = [gate = gate](const Hosting&, Job&) { gate->pass(); };
  server();
  auto load = std::async(std::launch::async, [&] { add(kWarmUp); });
  ASSERT_TRUE(gate->await(1));
  server().stop();
  EXPECT_THAT([&] { load.get(); }, testing::ThrowsMessage<Error>("the server is stopping"));
  EXPECT_THAT([&] { add(); }, testing::ThrowsMessage<Error>("the server is stopping"));
}

}  // namespace
}  // namespace ingot::server
