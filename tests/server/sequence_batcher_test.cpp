#include "server/scheduling/sequence_batcher.h"

#include "held_model.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

enum Flags : std::uint8_t { kMiddle = 0, kStart = 1, kEnd = 2, kAlone = 3 };

/// Its output and its next state are its state and then its input. A negative input fails.
struct History final : Backend {
  void execute(std::span<Job> batch, int) override {
    batch_sizes.push_back(batch.size());
    if (during_batch) during_batch();
    for (Job& job : batch) {
      last_inputs = job.request().inputs;
      if (holds_jobs) {
        held.enqueue(std::move(job));
        continue;
      }
      std::vector<std::int32_t> values = values_of<std::int32_t>(*last_inputs.back());
      for (const std::int32_t value : last_inputs[0]->elements<std::int32_t>()) {
        values.push_back(value);
      }
      if (values.back() < 0) {
        job.fail(Error(Code::kInvalidArgument, "negative"));
      } else {
        job.respond({.outputs = Tensors(job.request().outputs.size(), int_row(values))});
      }
    }
  }

  std::vector<std::size_t> batch_sizes;
  Tensors last_inputs;
  std::function<void()> during_batch;
  bool holds_jobs = false;
  HeldJobs held;
};

class Sequences : public testing::Test {
 protected:
  void TearDown() override {
    if (model) model->scheduler->drain();
  }

  void load(std::vector<std::shared_ptr<Backend>> instances = {}) {
    if (instances.empty()) instances.push_back(backend);
    model =
        with_scheduler(signature, make_sequence_batcher(std::move(instances), policy, executor));
  }

  [[nodiscard]] Request request(SequenceId id, Flags flags, std::int32_t value) const {
    Request result = request_to(model, {int_row({value})});
    result.sequence = {std::move(id), (flags & kStart) != 0, (flags & kEnd) != 0};
    return result;
  }
  PendingAnswer send(std::uint64_t id, Flags flags, std::int32_t value) {
    return PendingAnswer(request(id, flags, value));
  }
  PendingAnswer run(std::uint64_t id, Flags flags, std::int32_t value) {
    return run(request(id, flags, value));
  }
  PendingAnswer run(Request step) {
    PendingAnswer answer(std::move(step));
    executor.run_all();
    return answer;
  }
  void expect_ended(std::uint64_t id) {
    EXPECT_THAT(run(id, kMiddle, 9).error(), HasSubstr("must specify the START flag"));
  }

  ManualExecutor executor;
  Model signature{.name = "history",
                  .inputs = {spec("x", DType::kInt32, {-1, -1})},
                  .outputs = {spec("y", DType::kInt32, {-1, -1})},
                  .max_batch_size = 4};
  SequencePolicy policy{.states = {{.initial = int_row({}), .output = 1}},
                        .sequences_per_instance = 4,
                        .max_batch_size = 4};
  std::shared_ptr<History> backend = std::make_shared<History>();
  std::shared_ptr<const Model> model;
};

TEST_F(Sequences, RunInOrderOnTheirOwnGrowingState) {
  load();
  send(1, kStart, 10);
  send(2, kStart, 20);
  send(1, kMiddle, 11);
  const PendingAnswer second = send(2, kEnd, 21);
  const PendingAnswer first = send(1, kEnd, 12);
  EXPECT_EQ(model->scheduler->waiting(), 5);
  EXPECT_EQ(executor.waiting(), 1);
  executor.run_all();
  EXPECT_THAT(first.values(), ElementsAre(10, 11, 12));
  EXPECT_THAT(second.values(), ElementsAre(20, 21));
  EXPECT_EQ(first.responses()[0].outputs.size(), 1) << "the state is not the client's";
  EXPECT_THAT(backend->batch_sizes, ElementsAre(2, 2, 1));
  EXPECT_FALSE(model->scheduler->has_sequences());
  expect_ended(1);
}

TEST_F(Sequences, StateMayBeAnOutputThatIsAskedForOrNot) {
  policy.states[0].output = 0;
  signature.outputs.push_back(spec("z", DType::kInt32, {-1, -1}));
  load();
  Request only_z = request(1U, kStart, 1);
  only_z.outputs = {1};
  EXPECT_EQ(run(only_z).responses().at(0).outputs.size(), 1);
  EXPECT_THAT(run(1, kMiddle, 2).values(), ElementsAre(1, 2));
  EXPECT_THAT(run(1, kEnd, 3).values(1), ElementsAre(1, 2, 3));
}

TEST_F(Sequences, BatchOnlyWithLikeInputsAndStates) {
  load();
  run(1, kStart, 1);
  send(1, kMiddle, 2);
  send(2, kStart, 1);
  Request wider = request(3U, kStart, 0);
  wider.inputs[0] = int_row({1, 2});
  const PendingAnswer other(wider);
  send(4, kStart, 1);
  executor.run_all();
  EXPECT_THAT(backend->batch_sizes, ElementsAre(1, 1, 2, 1));
  EXPECT_THAT(other.values(), ElementsAre(1, 2));
}

TEST_F(Sequences, RefuseInTritonsWords) {
  load();
  EXPECT_EQ(run(request_to(model, {int_row({1})})).error(),
            "inference request to model 'history' must specify a non-zero or non-empty "
            "correlation ID");
  EXPECT_THAT(run(request("abc", kEnd, 1)).error(),
              StartsWith("inference request for sequence abc to model 'history' must specify the "
                         "START flag on the first request of the sequence"));
  run(1, kStart, 1);
  Request two_rows = request(1U, kMiddle, 0);
  two_rows.inputs[0] = int_row({1, 2}).reshaped({2, 1});
  EXPECT_THAT(run(two_rows).error(), HasSubstr("must specify batch-size 1"));
  expect_ended(1);
}

TEST_F(Sequences, ANumberAndItsTextAreDifferentIds) {
  load();
  run(7, kStart, 1);
  run(request("7", kStart, 2));
  EXPECT_THAT(run(7, kEnd, 3).values(), ElementsAre(1, 3));
  EXPECT_THAT(run(request("7", kEnd, 4)).values(), ElementsAre(2, 4));
}

TEST_F(Sequences, AStartBeginsALiveIdAnew) {
  load();
  send(1, kStart, 1);
  const PendingAnswer before = send(1, kMiddle, 2);
  send(1, kStart, 3);
  EXPECT_THAT(run(1, kEnd, 4).values(), ElementsAre(3, 4));
  EXPECT_THAT(before.values(), ElementsAre(1, 2));
}

TEST_F(Sequences, ControlsDescribeEachRequest) {
  using Kind = ControlInput::Kind;
  const Tensor values = int_row({5, 6}).reshaped({2});
  policy.controls = {{.kind = Kind::kStart, .false_and_true = values},
                     {.kind = Kind::kEnd, .false_and_true = values},
                     {.kind = Kind::kReady, .false_and_true = values},
                     {.name = "ID", .kind = Kind::kSequenceId}};
  const auto controls_of = [&](Flags flags) {
    run(42, flags, 0);
    std::vector<std::int32_t> seen(4);
    for (std::size_t i = 0; i < 4; ++i) {
      seen[i] = backend->last_inputs[1 + i]->elements<std::int32_t>()[0];
    }
    return seen;
  };
  load();
  EXPECT_THAT(controls_of(kStart), ElementsAre(6, 5, 6, 42));
  EXPECT_THAT(controls_of(kMiddle), ElementsAre(5, 5, 6, 42));
  EXPECT_THAT(controls_of(kEnd), ElementsAre(5, 6, 6, 42));
  EXPECT_THAT(backend->last_inputs[4]->shape(), ElementsAre(1, 1));
  EXPECT_THAT(run(1ULL << 31, kStart, 0).error(), HasSubstr("INT32 control input 'ID' cannot"));
  EXPECT_THAT(run(request("a", kStart, 0)).error(), HasSubstr("has a string as its ID"));

  signature.max_batch_size = 0;
  policy.controls[3].dtype = DType::kBytes;
  load();
  run(request("abc", kAlone, 0));
  EXPECT_THAT(backend->last_inputs[4]->shape(), ElementsAre(1));
  EXPECT_THAT(values_of<std::string_view>(*backend->last_inputs[4]), ElementsAre("abc"));
  EXPECT_THAT(run(1, kStart, 0).error(), HasSubstr("has a number as its ID"));
}

TEST_F(Sequences, AFailureEndsTheSequenceButNotTheNextUnderItsId) {
  load();
  send(1, kStart, 1);
  const PendingAnswer failed = send(1, kMiddle, -1);
  const PendingAnswer follower = send(1, kMiddle, 2);
  send(1, kStart, 3);
  executor.run_all();
  EXPECT_EQ(failed.error(), "negative");
  EXPECT_THAT(follower.error(), HasSubstr("an earlier one failed and so ended the sequence: neg"));
  EXPECT_THAT(run(1, kMiddle, 4).values(), ElementsAre(3, 4));
  run(1, kMiddle, -1);
  expect_ended(1);
  EXPECT_FALSE(model->scheduler->has_sequences());
}

TEST_F(Sequences, ACancelledRequestNeverRunsNorDoItsFollowers) {
  load();
  const PendingAnswer first = send(1, kStart, 1);
  const Request unwanted = request(1U, kMiddle, 2);
  const PendingAnswer cancelled(unwanted);
  const PendingAnswer follower = send(1, kEnd, 3);
  unwanted.cancellation.cancel();
  executor.run_all();
  EXPECT_THAT(first.values(), ElementsAre(1));
  EXPECT_EQ(cancelled.code(), Code::kCancelled);
  EXPECT_THAT(follower.error(), HasSubstr("did not run"));
  EXPECT_THAT(backend->batch_sizes, ElementsAre(1));
}

TEST_F(Sequences, TimeoutsDeadlinesAndCancellationsActWithoutAWorker) {
  load();
  const PendingAnswer first = send(1, kStart, 1);
  Request hurried = request(1U, kMiddle, 2);
  hurried.timeout = 5ms;
  const PendingAnswer timed_out(hurried);
  Request due = request(2U, kStart, 1);
  due.deadline = executor.now() + 300ms;
  const PendingAnswer late(due);
  const Request unwanted = request(3U, kStart, 1);
  const PendingAnswer cancelled(unwanted);

  executor.advance(4ms);
  EXPECT_FALSE(timed_out.done());
  executor.advance(1ms);
  EXPECT_EQ(timed_out.error(), "Request timeout expired");
  unwanted.cancellation.cancel();
  executor.advance(294ms);
  EXPECT_TRUE(cancelled.done());
  EXPECT_FALSE(late.done());
  executor.advance(1ms);
  EXPECT_EQ(late.code(), Code::kUnavailable);
  expect_ended(1);
  EXPECT_THAT(first.values(), ElementsAre(1));
  EXPECT_EQ(model->scheduler->waiting(), 0);
}

TEST_F(Sequences, AnAbandonedSequenceEndsAfterWhatHasCome) {
  load();
  send(1, kStart, 1);
  const PendingAnswer last = send(1, kMiddle, 2);
  model->scheduler->abandon(1U);
  expect_ended(1);
  EXPECT_THAT(last.values(), ElementsAre(1, 2));
  EXPECT_FALSE(model->scheduler->has_sequences());
}

TEST_F(Sequences, TheBacklogGetsPlacesInOrder) {
  policy.sequences_per_instance = 1;
  load();
  run(1, kStart, 1);
  const PendingAnswer second = run(2, kStart, 2);
  const PendingAnswer third = run(3, kAlone, 3);
  EXPECT_FALSE(second.done());
  send(1, kEnd, 1);
  const PendingAnswer again = run(1, kAlone, 4);
  EXPECT_TRUE(second.done());
  EXPECT_FALSE(third.done() || again.done());
  executor.advance(policy.max_idle);
  executor.run_one();
  EXPECT_TRUE(third.done());
  executor.run_all();
  EXPECT_THAT(again.values(), ElementsAre(4));
}

TEST_F(Sequences, AFullQueueRefusesButLetsPlacedSequencesGoOn) {
  policy.sequences_per_instance = 1;
  policy.max_queue_size = 1;
  load();
  run(1, kStart, 1);
  const PendingAnswer backlogged = run(2, kStart, 5);
  EXPECT_THAT(run(3, kStart, 1).error(), StartsWith("Exceeds maximum queue size"));
  const PendingAnswer next = send(1, kMiddle, 2);
  EXPECT_EQ(run(1, kMiddle, 3).code(), Code::kUnavailable);
  EXPECT_THAT(next.values(), ElementsAre(1, 2));
  expect_ended(1);
  EXPECT_THAT(backlogged.values(), ElementsAre(5));
}

TEST_F(Sequences, IdleTimeCountsFromTheLastAnswer) {
  load();
  send(1, kStart, 1);
  executor.advance(5s);
  executor.run_all();
  executor.advance(999ms);
  EXPECT_THAT(run(1, kMiddle, 2).values(), ElementsAre(1, 2));
  executor.advance(999ms);
  EXPECT_TRUE(model->scheduler->holds(1U));
  executor.advance(1ms);
  EXPECT_FALSE(model->scheduler->holds(1U));
  expect_ended(1);
}

TEST_F(Sequences, WaitForAFullerBatchUpToTheDelay) {
  policy.max_delay = 10ms;
  policy.preferred_sizes = {2};
  load();
  const PendingAnswer lone = run(1, kAlone, 1);
  executor.advance(9ms);
  EXPECT_EQ(executor.waiting(), 0);
  executor.advance(1ms);
  executor.run_all();
  EXPECT_TRUE(lone.done());

  send(1, kAlone, 1);
  send(2, kAlone, 1);
  const PendingAnswer odd = run(3, kAlone, 1);
  EXPECT_FALSE(odd.done());
  model->scheduler->drain();
  executor.run_all();
  EXPECT_THAT(backend->batch_sizes, ElementsAre(1, 2, 1));
}

TEST_F(Sequences, StayOnAnInstanceThatRunsOneBatchAtATime) {
  const auto other = std::make_shared<History>();
  load({backend, other});
  send(1, kStart, 1);
  send(2, kStart, 2);
  EXPECT_EQ(executor.waiting(), 1);
  executor.run_all();
  run(2, kMiddle, 2);
  EXPECT_EQ(backend->batch_sizes.size(), 1);
  EXPECT_EQ(other->batch_sizes.size(), 2);

  bool first_time = true;
  backend->during_batch = [&] {
    if (!std::exchange(first_time, false)) return;
    EXPECT_FALSE(run(3, kAlone, 3).done()) << "its place is on the busy instance";
    EXPECT_TRUE(run(2, kMiddle, 2).done());
  };
  run(1, kEnd, 1);
  EXPECT_EQ(backend->batch_sizes.size(), 3);
}

TEST_F(Sequences, ADecoupledRequestLastsUntilItsFinalResponse) {
  signature.decoupled = true;
  backend->holds_jobs = true;
  load();
  const PendingAnswer first = send(1, kStart, 1);
  run(1, kEnd, 2);
  Job job = backend->held.take();
  job.respond({.outputs = {int_row({1}), int_row({7})}, .final = false});
  job.respond({.outputs = {int_row({2}), std::nullopt}, .final = false});
  executor.run_all();
  EXPECT_EQ(backend->held.waiting(), 0);
  job.respond({});
  executor.run_all();
  EXPECT_THAT(first.values(), ElementsAre(1, 2));
  EXPECT_THAT(values_of<std::int32_t>(*backend->held.take().request().inputs[1]), ElementsAre(7));
}

TEST_F(Sequences, StateKeepsNoneOfItsBatchsMemory) {
  backend->holds_jobs = true;
  load();
  run(1, kStart, 1);
  auto memory = std::make_shared<std::int32_t>(8);
  backend->held.take().respond(
      {.outputs = {int_row({1}), Tensor(DType::kInt32, {1, 1}, memory.get(), memory)}});
  EXPECT_EQ(memory.use_count(), 1);
  backend->holds_jobs = false;
  EXPECT_THAT(run(1, kEnd, 2).values(), ElementsAre(8, 2));
}

TEST_F(Sequences, PinTheirModelOnlyWhileTheyLive) {
  const std::vector<std::function<void()>> endings = {
      [&] { run(1, kEnd, 1); }, [&] { run(1, kMiddle, -1); },
      [&] { executor.advance(policy.max_idle); }, [&] { model->scheduler->drain(); },
      [&] {
        send(1, kMiddle, 1);
        model->scheduler->drain();
        executor.run_all();
      }};
  for (const std::function<void()>& end : endings) {
    load();
    run(1, kStart, 1);
    const std::weak_ptr<const Model> weak = std::exchange(model, nullptr);
    ASSERT_NE(model = weak.lock(), nullptr);
    const std::weak_ptr<Scheduler> scheduler = model->scheduler;
    end();
    model.reset();
    EXPECT_TRUE(weak.expired() && scheduler.expired());
  }
}

}  // namespace
}  // namespace ingot::server
