#include "server/scheduling/wait_graph.h"

#include <future>
#include <map>
#include <random>

#include "empty_service.h"
#include "held_model.h"
#include "server/protocol/call.h"
#include "server/scheduling/ensemble.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

Model signature(std::string name) {
  return {.name = std::move(name),
          .inputs = {spec("in", DType::kInt32, {1, 1})},
          .outputs = {spec("out", DType::kInt32, {1, 1})}};
}

/// One instance of a hosted model, which a test moves from step to step.
struct Instance {
  std::shared_ptr<Seat> seat;
  std::shared_ptr<HeldJobs> queue;
  std::vector<Job> batch;
  std::optional<Occupation> occupation;

  /// With a client's request, which nothing waits for.
  Instance& begin() {
    occupation.emplace(*seat, batch);
    return *this;
  }
  /// With the request that has waited longest.
  Instance& take() {
    batch.push_back(queue->take());
    return begin();
  }
  void answer() {
    for (Job& job : batch) job.respond({.outputs = {int_row({0})}});
    batch.clear();
  }
  void finish() {
    answer();
    occupation.reset();
  }
  [[nodiscard]] Origin origin() const {
    Origin origin = origin_of(batch);
    origin.seat = seat;
    return origin;
  }
};

class WaitGraph : public testing::Test, protected EmptyService {
 protected:
  ~WaitGraph() override { clear(); }

  void clear() {
    for (auto& [name, instances] : models) instances[0].queue->jobs.clear();
    models.clear();
  }

  std::deque<Instance>& host(const std::string& name, std::size_t count = 1) {
    const Seats seats = make_seats(name, count);
    const auto queue = std::make_shared<HeldJobs>();
    repository.publish(name, {with_scheduler(signature(name), with_cycle_check(queue, seats))});
    for (const auto& seat : seats) models[name].emplace_back(seat, queue);
    return models[name];
  }

  void add_ensemble(const Model& model, std::vector<EnsembleStep> steps) {
    repository.publish(
        model.name,
        {with_scheduler(model, make_ensemble(model, {std::move(steps)}, repository, executor))});
  }

  /// Where the call's error will be: empty until then, and for good if it succeeds.
  std::shared_ptr<std::string> start(const Origin& origin, const std::string& model,
                                     Parameters parameters = {}) {
    auto error = std::make_shared<std::string>();
    start_call(
        service,
        {.model = model, .inputs = {{"in", int_row({0})}}, .parameters = std::move(parameters)},
        origin, [error](const Answer& answer) {
          if (answer.error) *error = answer.error->what();
        });
    return error;
  }
  /// Why the call was refused; empty if it was not.
  std::string call(const Instance& caller, const std::string& model) {
    return *start(caller.origin(), model);
  }

  std::map<std::string, std::deque<Instance>> models;
};

TEST_F(WaitGraph, NamesASelfCall) {
  EXPECT_EQ(call(host("a")[0].begin(), "a"),
            "the call to model 'a' would wait for ever, since it closes the cycle a -> a, and no "
            "instance of 'a' (it has 1) can come free. Give the model more instances, or break the "
            "cycle");
  EXPECT_EQ(models["a"][0].queue->waiting(), 0);
}

TEST_F(WaitGraph, NamesAChainThatComesBack) {
  Instance &a = host("a")[0], &b = host("b")[0], &c = host("c")[0];
  EXPECT_EQ(call(a.begin(), "b"), "");
  EXPECT_EQ(call(b.take(), "c"), "");
  EXPECT_THAT(call(c.take(), "a"), HasSubstr("cycle a -> b -> c -> a,"));
  EXPECT_THAT(call(c, "b"), HasSubstr("cycle b -> c -> b,"));
  c.finish();
  b.finish();
  EXPECT_EQ(call(b.begin(), "a"), "");
}

TEST_F(WaitGraph, SeesTwoRequestsThatCross) {
  Instance &a = host("a")[0].begin(), &b = host("b")[0].begin();
  const auto first = start(a.origin(), "b");
  EXPECT_THAT(call(b, "a"), HasSubstr("cycle a -> b -> a,"));
  b.finish();
  b.take().finish();
  EXPECT_EQ(*first, "");
}

TEST_F(WaitGraph, AllowsRecursionAsDeepAsThereAreInstances) {
  auto& a = host("a", 3);
  EXPECT_EQ(call(a[0].begin(), "a"), "");
  EXPECT_EQ(call(a[1].take(), "a"), "");
  EXPECT_THAT(call(a[2].take(), "a"), HasSubstr("cycle a -> a, and no instance of 'a' (it has 3)"));
}

TEST_F(WaitGraph, SeesAFreeInstanceGoToAnotherRecursion) {
  auto& a = host("a", 2);
  EXPECT_EQ(call(a[0].begin(), "a"), "");
  EXPECT_THAT(call(a[1].begin(), "a"), HasSubstr("cycle a -> a,"));
}

TEST_F(WaitGraph, WaitsForAnInstanceThatCanComeFree) {
  auto& a = host("a", 2);
  Instance& b = host("b")[0].begin();
  EXPECT_EQ(call(a[0].begin(), "b"), "");
  EXPECT_EQ(call(a[1].begin(), "a"), "");
  // Had it waited for both, it could not.
  EXPECT_THAT(call(b, "a"), HasSubstr("cycle a -> b -> a,"));
}

TEST_F(WaitGraph, KnowsWhichInstanceHasARequest) {
  Instance& a = host("a")[0];
  auto& b = host("b", 2);
  EXPECT_EQ(call(a.begin(), "b"), "");
  EXPECT_THAT(call(b[0].take(), "a"), HasSubstr("cycle a -> b -> a,"));
  EXPECT_EQ(call(b[1].begin(), "a"), "");
}

TEST_F(WaitGraph, ForgetsARequestThatIsAnsweredBeforeItsBatchEnds) {
  Instance &a = host("a")[0], &b = host("b")[0];
  EXPECT_EQ(call(a.begin(), "b"), "");
  b.take().answer();
  EXPECT_EQ(call(b, "a"), "");
}

TEST_F(WaitGraph, ForgetsTheCallsOfABatchThatHasEnded) {
  Instance &a = host("a")[0], &b = host("b")[0];
  EXPECT_EQ(call(a.begin(), "b"), "");
  a.finish();
  EXPECT_EQ(call(a, "a"), "");
  a.begin();
  EXPECT_EQ(call(b.take(), "a"), "");
}

TEST_F(WaitGraph, ForgetsACallAtItsTimeLimit) {
  Instance &a = host("a")[0].begin(), &b = host("b")[0];
  const auto expired = std::make_shared<std::promise<void>>();
  start_call(service, {.model = "b", .inputs = {{"in", int_row({0})}}, .time_limit = 1ms},
             a.origin(), [expired](const Answer&) { expired->set_value(); });
  ASSERT_EQ(expired->get_future().wait_for(60s), std::future_status::ready);
  EXPECT_EQ(call(b.take(), "a"), "");
}

TEST_F(WaitGraph, FollowsARequestThatHasLeftItsInstance) {
  Instance &a = host("a")[0], &b = host("b")[0];
  EXPECT_EQ(call(a.begin(), "b"), "");
  b.take().occupation.reset();
  EXPECT_EQ(*start(origin_of(b.batch), "b"), "");
  EXPECT_THAT(*start(origin_of(b.batch), "a"), HasSubstr("cycle a -> b -> a,"));
}

TEST_F(WaitGraph, FollowsEnsembles) {
  Instance &a = host("a")[0], &b = host("b")[0];
  add_ensemble(signature("inner"), {{"b", "", {{"in", "in"}}, {{"out", "t"}}},
                                    {"a", "", {{"in", "t"}}, {{"out", "out"}}}});
  add_ensemble(signature("outer"), {{"inner", "", {{"in", "in"}}, {{"out", "out"}}}});
  const auto error = start(a.begin().origin(), "outer");
  EXPECT_THAT(call(b.take(), "a"), HasSubstr("cycle a -> outer -> inner -> b -> a,"));
  EXPECT_EQ(*error, "");
  b.finish();
  EXPECT_THAT(*error, HasSubstr("cycle a -> outer -> inner -> a,"));
}

TEST_F(WaitGraph, ForgetsTheStepsOfAnEnsembleThatHasFailed) {
  Instance &a = host("a")[0], &b = host("b")[0], &c = host("c")[0];
  Model both = signature("both");
  both.outputs.push_back(spec("more", DType::kInt32, {1, 1}));
  add_ensemble(both, {{"b", "", {{"in", "in"}}, {{"out", "out"}}},
                      {"c", "", {{"in", "in"}}, {{"out", "more"}}}});
  const auto error = start(a.begin().origin(), "both");
  c.queue->take().fail(Error(Code::kInternal, "broken"));
  EXPECT_THAT(*error, HasSubstr("broken"));
  EXPECT_EQ(call(b.take(), "a"), "");
}

TEST_F(WaitGraph, EndsTheSequenceOfARefusedRequest) {
  Instance& a = host("a")[0].begin();
  EXPECT_THAT(*start(a.origin(), "a", {{"sequence_id", "s"}}), HasSubstr("cycle"));
  EXPECT_THAT(a.queue->abandoned, ElementsAre(SequenceId("s")));
}

/// The same instances and queues as plain numbers, which can be copied and played to their end.
struct Play {
  static constexpr int kClient = -1;

  struct Worker {
    int model = 0;
    /// For whom it works, if it does.
    std::optional<int> caller;
    int calls = 0;
  };

  std::vector<Worker> workers;
  /// The callers that wait, by model.
  std::map<int, std::deque<int>> queues;

  bool take(Worker& worker) {
    std::deque<int>& queue = queues[worker.model];
    if (worker.caller || queue.empty()) return false;
    worker.caller = queue.front();
    queue.pop_front();
    return true;
  }
  bool finish(Worker& worker) {
    if (!worker.caller || worker.calls > 0) return false;
    if (worker.caller != kClient) --workers[*worker.caller].calls;
    worker.caller.reset();
    return true;
  }
  Play with_call(int caller, int model) const {
    Play next = *this;
    ++next.workers[caller].calls;
    next.queues[model].push_back(caller);
    return next;
  }
  bool can_end() && {
    while (std::ranges::any_of(workers, [this](Worker& w) { return take(w) || finish(w); }))
      continue;
    return std::ranges::none_of(workers, [](const Worker& w) { return w.caller.has_value(); });
  }
};

TEST_F(WaitGraph, RefusesExactlyTheCallsAfterWhichTheWorkCouldNotEnd) {
  constexpr int kModels = 3;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  const auto below = [&](std::size_t limit) { return static_cast<int>(random() % limit); };
  std::map<bool, int> calls;
  for (int round = 0; round < 100; ++round, clear()) {
    Play play;
    std::vector<Instance*> instances;
    for (int model = 0; model < kModels; ++model) {
      for (Instance& instance : host(std::to_string(model), 1 + below(3))) {
        instances.push_back(&instance);
        play.workers.push_back({.model = model});
      }
    }
    for (int move = 0; move < 100; ++move) {
      const int index = below(instances.size());
      Instance& instance = *instances[index];
      if (Play::Worker& worker = play.workers[index]; !worker.caller) {
        if (below(3) > 0 && play.take(worker)) {
          instance.take();
        } else {
          worker.caller = Play::kClient;
          instance.begin();
        }
      } else if (below(3) > 0) {
        if (play.finish(worker)) instance.finish();
      } else {
        const int callee = below(kModels);
        const bool accepted = call(instance, std::to_string(callee)).empty();
        ASSERT_EQ(accepted, play.with_call(index, callee).can_end()) << round << ", " << move;
        if (accepted) play = play.with_call(index, callee);
        ++calls[accepted];
      }
    }
  }
  EXPECT_GT(calls[true], 300);
  EXPECT_GT(calls[false], 300);
}

}  // namespace
}  // namespace ingot::server
