#include "server/scheduling/ensemble.h"

#include "held_model.h"
#include "server/observability/trace.h"
#include "server/scheduling/response_cache.h"
#include "server/scheduling/sequence_batcher.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using Names = std::vector<std::string>;

/// Each tensor is one int32 in a batch.
Model signature(std::string name, const Names& inputs = {"in"}, const Names& outputs = {"out"}) {
  Model model{.name = std::move(name), .max_batch_size = 4};
  for (const auto& input : inputs) model.inputs.push_back(spec(input, DType::kInt32, {-1, 1}));
  for (const auto& output : outputs) model.outputs.push_back(spec(output, DType::kInt32, {-1, 1}));
  return model;
}

Model decoupled(Model model) {
  model.decoupled = true;
  return model;
}

EnsembleStep step(std::string model, const std::string& from, const std::string& to) {
  return {.model_name = std::move(model), .input_map = {{"in", from}}, .output_map = {{"out", to}}};
}

std::int32_t input_of(const Job& job, std::size_t index = 0) {
  return job.request().inputs.at(index).value().elements<std::int32_t>()[0];
}

Response output(std::int32_t value, bool final = true) {
  return {.outputs = {int_row({value})}, .final = final};
}

/// Adds 1 to its input before enqueue() returns.
struct Increment final : Scheduler {
  void enqueue(Job job) override { job.respond(output(input_of(job) + 1)); }
  [[nodiscard]] std::size_t waiting() const override { return 0; }
};

class Ensembles : public testing::Test {
 protected:
  void TearDown() override {
    repository.drain();
    // A job pins the model that holds it, and dropping one may send the next.
    while (executor.waiting() + a->waiting() + b->waiting() + sum->waiting() + stream->waiting()) {
      for (const auto& held : {a, b, sum, stream}) std::exchange(held->jobs, {});
      executor.run_all();
    }
  }

  void publish(Model model, std::shared_ptr<Scheduler> scheduler) {
    const std::string name = model.name;
    repository.publish(name, {with_scheduler(std::move(model), std::move(scheduler))});
  }
  std::shared_ptr<HeldJobs> hold(Model model) {
    auto held = std::make_shared<HeldJobs>();
    publish(std::move(model), held);
    return held;
  }
  /// It returns its input, and has one place for a sequence.
  void publish_stateful(std::string name) {
    const auto echo = std::make_shared<CompiledBackend>(
        [](const Tensors& inputs, const RunOptions&) { return std::vector{*inputs[0]}; });
    publish(signature(std::move(name)), make_sequence_batcher({echo}, {}, executor));
  }
  void load(std::vector<EnsembleStep> steps, const Model& model = signature("e")) {
    policy.steps = std::move(steps);
    publish(model, make_ensemble(model, policy, repository, executor));
  }
  std::string load_error(std::vector<EnsembleStep> steps, const Model& model = signature("e")) {
    try {
      load(std::move(steps), model);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }
  /// The input goes to both `a` and `b`, and `sum` takes their outputs.
  void load_diamond() {
    load({{"sum", "", {{"p", "left"}, {"q", "right"}}, {{"out", "out"}}},
          step("a", "in", "left"),
          step("b", "in", "right")},
         signature("e", {"in"}, {"out", "left"}));
  }

  [[nodiscard]] Request request(std::int32_t value) const {
    return request_to(repository.find("e", ""), {int_row({value})});
  }
  [[nodiscard]] Request in_sequence(std::uint64_t id, bool start, std::int32_t value) const {
    SequenceStep place{.id = id, .start = start};
    Request result =
        request_to(repository.find("e", "", [&] { return place; }), {int_row({value})});
    result.sequence = place;
    return result;
  }
  std::vector<std::int32_t> run(Request request) {
    const PendingAnswer answer(std::move(request));
    executor.run_all();
    return answer.values();
  }

  ManualExecutor executor;
  Repository repository;
  EnsemblePolicy policy;
  std::shared_ptr<HeldJobs> a = hold(signature("a"));
  std::shared_ptr<HeldJobs> b = hold(signature("b"));
  std::shared_ptr<HeldJobs> sum = hold(signature("sum", {"q", "p"}));
  std::shared_ptr<HeldJobs> stream = hold(decoupled(signature("stream")));
};

TEST_F(Ensembles, RunIndependentStepsAtOnceAndBindByName) {
  load_diamond();
  const PendingAnswer answer(request(1));
  EXPECT_EQ(a->waiting() + b->waiting(), 2);
  b->take().respond(output(20));
  EXPECT_EQ(sum->waiting(), 0);
  a->take().respond(output(10));
  Job last = sum->take();
  EXPECT_EQ(input_of(last, 0), 20);
  EXPECT_EQ(input_of(last, 1), 10);
  executor.advance(3ms);
  last.respond(output(30));
  EXPECT_THAT(answer.values(0), ElementsAre(30));
  EXPECT_THAT(answer.values(1), ElementsAre(10));
  const ExecutionTimes& times = answer.responses().at(0).times;
  EXPECT_EQ(times.end - times.start, 3ms);
  EXPECT_EQ(repository.find("e", "")->statistics->figures().execution_count, 1);
  EXPECT_EQ(repository.find("a", "")->statistics->figures().success.count, 1);
}

TEST_F(Ensembles, RunOnlyWhatTheOutputsNeed) {
  load_diamond();
  repository.publish("b", {});
  Request only_left = request(1);
  only_left.outputs = {1};
  const PendingAnswer answer(only_left);
  a->take().respond(output(10));
  EXPECT_THAT(answer.values(), ElementsAre(10));
  EXPECT_THAT(PendingAnswer(request(1)).error(), HasSubstr("Request for unknown model: 'b'"));
  EXPECT_EQ(a->waiting() + sum->waiting(), 0);
}

TEST_F(Ensembles, LetGoOfATensorOnceItIsTaken) {
  load({step("a", "in", "t"), step("b", "t", "u"), step("a", "u", "out")});
  const PendingAnswer answer(request(1));
  const auto memory = std::make_shared<std::int32_t>(2);
  a->take().respond({.outputs = {Tensor(DType::kInt32, {1, 1}, memory.get(), memory)}});
  b->take().respond(output(3));
  EXPECT_EQ(memory.use_count(), 1);
}

TEST_F(Ensembles, PassOnWhatTheClientSaid) {
  struct Family final : Trace {
    void mark(std::string_view, Clock::time_point) override {}
    std::shared_ptr<Trace> child(const Model& model) override {
      return children[model.name] = std::make_shared<Family>();
    }
    std::map<std::string, std::shared_ptr<Trace>> children;
  };
  load({step("a", "in", "t"), step("b", "t", "out")});
  const auto trace = std::make_shared<Family>();
  Request sent = in_sequence(7, true, 1);
  sent.id = "tag";
  sent.parameters["key"] = true;
  sent.priority = 3;
  sent.timeout = 2s;
  sent.deadline = executor.now() + 1s;
  sent.trace = trace;
  const PendingAnswer answer(sent);
  Job job = a->take();
  const Request& got = job.request();
  EXPECT_TRUE(std::tie(got.id, got.parameters, got.priority, got.timeout, got.deadline) ==
              std::tie(sent.id, sent.parameters, sent.priority, sent.timeout, sent.deadline));
  EXPECT_TRUE(got.sequence && got.sequence->id == sent.sequence->id && got.sequence->start);
  EXPECT_EQ(got.trace, trace->children.at("a"));
  sent.cancellation.cancel();
  EXPECT_TRUE(got.cancellation.cancelled());
  job.respond(output(2));
  EXPECT_EQ(answer.code(), Code::kCancelled);
  EXPECT_EQ(b->waiting(), 0);
}

TEST_F(Ensembles, TheFirstErrorIsTheAnswer) {
  load_diamond();
  const PendingAnswer answer(request(1));
  b->take().fail(Error(Code::kUnsupported, "first"));
  EXPECT_EQ(answer.error(), "in ensemble 'e', first, at step 3 (model 'b')");
  EXPECT_EQ(answer.code(), Code::kUnsupported);
  a->take().fail(Error(Code::kInternal, "second"));
  EXPECT_EQ(answer.responses().size(), 1);
  EXPECT_EQ(repository.find("e", "")->statistics->figures().execution_count, 0);
}

TEST_F(Ensembles, AnAbsentInputSuitsOnlyAnOptionalOne) {
  Model lenient = signature("sum", {"q", "p"});
  lenient.inputs[0].optional = true;
  sum = hold(lenient);
  load({{"sum", "", {{"p", "x"}, {"q", "y"}}, {{"out", "out"}}}}, signature("e", {"x", "y"}));
  const auto model = repository.find("e", "");
  const PendingAnswer accepted(request_to(model, {int_row({1}), std::nullopt}));
  EXPECT_FALSE(sum->take().request().inputs.at(0));
  EXPECT_THAT(PendingAnswer(request_to(model, {std::nullopt, int_row({1})})).error(),
              HasSubstr("model 'sum' needs its input 'p'"));
}

TEST_F(Ensembles, ABatchAxisOfOneComesAndGoes) {
  a = hold({.name = "a",
            .inputs = {spec("in", DType::kInt32, {1})},
            .outputs = {spec("out", DType::kInt32, {1})}});
  load({step("a", "in", "t"), step("b", "t", "u"), step("a", "u", "out")});
  const PendingAnswer answer(request(1));
  for (const auto& [held, shape] : {std::pair(a, Shape{1}), {b, Shape{1, 1}}, {a, Shape{1}}}) {
    Job job = held->take();
    EXPECT_EQ(job.request().inputs[0]->shape(), shape);
    job.respond({.outputs = job.request().inputs});
  }
  EXPECT_THAT(answer.responses().at(0).outputs.at(0)->shape(), ElementsAre(1, 1));

  Request two_rows = request(0);
  two_rows.inputs[0] = int_row({1, 2}).reshaped({2, 1});
  EXPECT_THAT(PendingAnswer(two_rows).error(), HasSubstr("expected INT32 [1], got INT32 [2, 1]"));
}

TEST_F(Ensembles, CheckAStepThatWasReloaded) {
  load({step("a", "in", "out")});
  const auto error_with = [&](const Model& model) {
    const auto held = hold(model);
    Request two_rows = request(0);
    two_rows.inputs[0] = int_row({1, 2}).reshaped({2, 1});
    const PendingAnswer answer(two_rows);
    if (held->waiting() > 0) held->take().respond({.outputs = {Tensor(DType::kInt8, {2, 1})}});
    return answer.error();
  };
  EXPECT_THAT(error_with(signature("a", {"x"})), HasSubstr("has no input 'in'"));
  EXPECT_THAT(error_with(signature("a", {"in"}, {"y"})), HasSubstr("has no output 'out'"));
  EXPECT_THAT(error_with(signature("a", {"in", "more"})), HasSubstr("needs its input 'more'"));
  EXPECT_THAT(error_with(decoupled(signature("a"))), HasSubstr("has become decoupled"));
  Model changed = signature("a");
  EXPECT_THAT(error_with(changed), HasSubstr("'out' of model 'e': expected INT32"));
  changed.max_batch_size = 1;
  EXPECT_THAT(error_with(changed), HasSubstr("takes batches of at most 1"));
  changed.inputs[0].dtype = DType::kFloat32;
  EXPECT_THAT(error_with(changed), HasSubstr("expected FP32 [-1, 1], got INT32 [2, 1]"));
}

TEST_F(Ensembles, NameTheStepThatReturnedAWrongOutput) {
  load({step("a", "in", "t"), step("b", "t", "out")});
  const auto error_after = [&](const Tensors& from_a, const Tensors& from_b = {},
                               Code code = Code::kInternal) {
    const PendingAnswer answer(request(0));
    a->take().respond({.outputs = from_a});
    if (b->waiting() > 0) b->take().respond({.outputs = from_b});
    EXPECT_EQ(answer.code(), code);
    return answer.error();
  };
  EXPECT_THAT(error_after({}), HasSubstr("step 1 (model 'a') did not return its output 'out'"));
  EXPECT_THAT(error_after({int_row({1})}, Tensors(1)),
              HasSubstr("step 2 (model 'b') did not return its output 'out'"));
  EXPECT_THAT(error_after({Tensor(DType::kFloat64, {1, 1})}),
              HasSubstr("step 1 (model 'a') returned its output 'out' as FP64 [1, 1], but declares "
                        "it as INT32 [-1, 1]"));
  // A compiled model gets here too, if its configuration fixes an axis that follows its input's.
  EXPECT_THAT(error_after({int_row({1})}, {int_row({1, 2})}, Code::kInvalidArgument),
              HasSubstr("'out' of model 'e': expected INT32 [-1, 1], got INT32 [1, 2]: "
                        "step 2 (model 'b') returned its output 'out' as INT32 [1, 2]"));
}

TEST_F(Ensembles, LetAStepLeaveOutWhatIsOptionalToTheNext) {
  Model lenient = signature("b");
  lenient.inputs[0].optional = true;
  b = hold(lenient);
  load({step("a", "in", "t"), step("b", "t", "out")});
  const PendingAnswer answer(request(0));
  a->take().respond({.outputs = Tensors(1)});
  b->take().respond(output(7));
  EXPECT_THAT(answer.values(), ElementsAre(7));
}

TEST_F(Ensembles, AreAsReadyAsTheirSteps) {
  load({step("a", "in", "t"), step("b", "t", "out")});
  const auto scheduler = repository.find("e", "")->scheduler;
  EXPECT_EQ(scheduler->unready_reason(), "");
  b->unready = "its worker died";
  EXPECT_EQ(scheduler->unready_reason(), "step 2 (model 'b') is not ready: its worker died");
  repository.publish("a", {});
  EXPECT_THAT(scheduler->unready_reason(), StartsWith("step 1 (model 'a') is not ready"));
}

TEST_F(Ensembles, SayWhatIsWrongAtLoad) {
  Model odd = signature("floats");
  odd.inputs[0].dtype = DType::kFloat32;
  hold(odd);
  odd = signature("wide");
  odd.outputs[0].shape[1].size = 2;
  hold(odd);
  odd = signature("small");
  odd.max_batch_size = 2;
  hold(odd);
  const std::vector<std::pair<std::vector<EnsembleStep>, std::string>> cases = {
      {{}, "has no step"},
      {{{.model_name = "a"}}, "needs both an input_map and an output_map"},
      {{step("a", "in", "out"), step("b", "in", "out")},
       "'out' comes from both step 1 (model 'a') and step 2 (model 'b')"},
      {{step("a", "in", "in")}, "'in' comes from both the ensemble's input and step 1"},
      {{step("a", "typo", "out")}, "step 1 (model 'a') needs the tensor 'typo'"},
      {{step("a", "in", "typo")}, "the ensemble's output needs the tensor 'out'"},
      {{step("a", "in", "out"), step("a", "u", "t"), step("b", "t", "u")},
       "can never run: step 2 (model 'a'), step 3 (model 'b')"},
      {{step("a", "in", "out"), step("b", "in", "t")}, "'t' from step 2 (model 'b') is unused"},
      {{step("nobody", "in", "out")}, "Request for unknown model: 'nobody'"},
      {{{"a", "2", {{"in", "in"}}, {{"out", "out"}}}}, "'a' version 2 is not found"},
      {{{"a", "", {{"x", "in"}}, {{"out", "out"}}}}, "model 'a' has no input 'x'"},
      {{{"a", "", {{"in", "in"}}, {{"y", "out"}}}}, "model 'a' has no output 'y'"},
      {{{"sum", "", {{"p", "in"}}, {{"out", "out"}}}}, "needs its input 'q'"},
      {{step("floats", "in", "out")}, "step 1 (model 'floats') expects FP32 [-1, 1]"},
      {{step("wide", "in", "out")}, "'out' is INT32 [-1, 2] from step 1"},
      {{step("small", "in", "out")}, "takes batches of at most 2"},
      {{step("e", "in", "out")}, "cannot contain itself"},
      {{step("stream", "in", "out")}, "is decoupled"}};
  for (const auto& [steps, expected] : cases) {
    EXPECT_THAT(load_error(steps),
                testing::AllOf(StartsWith("in ensemble 'e', "), HasSubstr(expected)));
  }
  EXPECT_THAT(load_error({step("a", "in", "out")}, signature("e", {"in", "spare"})),
              HasSubstr("'spare' from the ensemble's input is unused"));
  EXPECT_THAT(load_error({step("stream", "in", "t"),
                          {"sum", "", {{"p", "in"}, {"q", "t"}}, {{"out", "out"}}}},
                         decoupled(signature("e"))),
              HasSubstr("cannot pair the tensor 'in'"));
}

TEST_F(Ensembles, CannotReachThemselves) {
  load({step("a", "in", "out")});
  policy.steps = {step("e", "in", "out")};
  const Model outer = signature("b");
  const auto around_e =
      ResponseCache(1).in_front_of(make_ensemble(outer, policy, repository, executor));
  load({step("b", "in", "out")});
  publish(outer, around_e);
  EXPECT_THAT(PendingAnswer(in_sequence(1, true, 1)).error(),
              HasSubstr("leads back to the ensemble"));
  EXPECT_THAT(load_error({step("b", "in", "out")}), HasSubstr("leads back to the ensemble"));
}

TEST_F(Ensembles, BoundEachStepAndTheRowsInAll) {
  policy.max_inflight_requests = 1;
  policy.max_queue_size = 3;
  load({step("a", "in", "out")});
  const PendingAnswer first(request(1));
  Request hurried = request(2);
  hurried.timeout = 1ms;
  const PendingAnswer late(hurried);
  Request two_rows = request(0);
  two_rows.inputs[0] = int_row({1, 2}).reshaped({2, 1});
  EXPECT_THAT(PendingAnswer(two_rows).error(), StartsWith("Exceeds maximum queue size"));
  const PendingAnswer third(request(3));
  EXPECT_EQ(a->waiting(), 1);
  EXPECT_EQ(repository.find("e", "")->scheduler->waiting(), 2);

  executor.advance(1ms);
  a->take().respond(output(1));
  EXPECT_THAT(late.error(), HasSubstr("Request timeout expired"));
  const PendingAnswer fits_now(two_rows);
  EXPECT_EQ(input_of(a->take()), 3);
  EXPECT_EQ(a->waiting(), 1);
}

TEST_F(Ensembles, StepsThatAnswerAtOnceDoNotDeepenTheStack) {
  policy.max_inflight_requests = 1;
  publish(signature("plus"), std::make_shared<Increment>());
  load({step("plus", "in", "t"), step("plus", "t", "out")}, signature("inner"));
  load({step("a", "in", "t"), step("inner", "t", "out")});
  const PendingAnswer blocker(request(0));
  publish(signature("a"), std::make_shared<Increment>());
  std::vector<std::intptr_t> depths;
  for (int i = 0; i < 1000; ++i) {
    infer(request(i), [&depths, i](const Request&, const Response& response) {
      EXPECT_THAT(values_of<std::int32_t>(response.outputs.at(0).value()), ElementsAre(i + 3));
      depths.push_back(reinterpret_cast<std::intptr_t>(__builtin_frame_address(0)));
    });
  }
  a->take().respond(output(0));
  ASSERT_EQ(depths.size(), 1000);
  EXPECT_LT(std::ranges::max(depths) - std::ranges::min(depths), 16384);
}

TEST_F(Ensembles, StreamInTheOrderOfADecoupledStep) {
  load({step("stream", "in", "t"), step("a", "t", "out")}, decoupled(signature("e")));
  const PendingAnswer answer(request(0));
  Job source = stream->take();
  for (const std::int32_t value : {1, 2, 3}) source.respond(output(value, false));
  source.respond({});
  a->take(1).respond(output(20));
  EXPECT_TRUE(answer.responses().empty());
  a->take().respond(output(10));
  EXPECT_THAT(answer.values(), ElementsAre(10, 20));
  EXPECT_FALSE(answer.done());
  a->take().respond(output(30));
  EXPECT_THAT(answer.values(), ElementsAre(10, 20, 30));
  EXPECT_TRUE(answer.done() && answer.responses().back().outputs.empty());

  const PendingAnswer silent(request(0));
  stream->take().respond({});
  EXPECT_TRUE(silent.done() && silent.values().empty());
}

TEST_F(Ensembles, DecoupledStepsMayFollowEachOther) {
  load({step("stream", "in", "t"), step("stream", "t", "out")}, decoupled(signature("e")));
  const PendingAnswer answer(request(0));
  for (std::int32_t value = 0; value < 3; ++value) {
    Job job = stream->take();
    job.respond(output(10 * value, false));
    job.respond(output((10 * value) + 1));
  }
  EXPECT_THAT(answer.values(), ElementsAre(10, 11, 20, 21));
  EXPECT_TRUE(answer.done());
}

TEST_F(Ensembles, AStreamThatOutrunsItsConsumerFails) {
  policy.max_queue_size = 2;
  load({step("stream", "in", "t"), step("a", "t", "out")}, decoupled(signature("e")));
  const PendingAnswer answer(request(0));
  Job source = stream->take();
  for (int i = 0; i < 10; ++i) {
    source.respond(output(i, false));
    a->take().respond(output(i));
  }
  EXPECT_FALSE(answer.done());
  for (int i = 0; i < 10; ++i) source.respond(output(i, false));
  EXPECT_THAT(answer.error(), HasSubstr("faster than the later steps can follow"));
  EXPECT_EQ(a->waiting(), 2);
}

TEST_F(Ensembles, ASequencesRequestsPassEveryStepOneAtATime) {
  load_diamond();
  Request only_left = in_sequence(1, true, 1);
  only_left.outputs = {1};
  const PendingAnswer first(only_left);
  const PendingAnswer second(in_sequence(1, false, 2));
  a->take().respond(output(10));
  b->take().respond(output(20));
  EXPECT_EQ(a->waiting(), 0);
  sum->take().respond(output(30));
  EXPECT_THAT(first.values(), ElementsAre(10));

  // An error ends it at every step, but only once none is at work for it.
  const PendingAnswer third(in_sequence(1, true, 3));
  a->take().fail(Error(Code::kInternal, "no"));
  EXPECT_TRUE(second.done() && sum->abandoned.empty() && a->waiting() == 0);
  b->take().respond(output(20));
  EXPECT_THAT(sum->abandoned, ElementsAre(SequenceId(1U)));
  EXPECT_EQ(input_of(a->take()), 3);
}

TEST_F(Ensembles, ARefusalEndsItsSequenceAfterTheEarlierRequests) {
  policy.max_queue_size = 1;
  load({step("a", "in", "out")});
  const PendingAnswer first(in_sequence(1, true, 1));
  EXPECT_EQ(PendingAnswer(in_sequence(1, false, 2)).code(), Code::kUnavailable);
  EXPECT_EQ(PendingAnswer(in_sequence(2, false, 2)).code(), Code::kUnavailable);
  EXPECT_THAT(a->abandoned, ElementsAre(SequenceId(2U)));
  a->take().respond(output(1));
  EXPECT_THAT(a->abandoned, ElementsAre(SequenceId(2U), SequenceId(1U)));
}

TEST_F(Ensembles, ALiveSequencePassesABacklogAndKeepsItsStepsVersion) {
  publish_stateful("a");
  policy.max_inflight_requests = 1;
  load({step("a", "in", "out")});
  const PendingAnswer first(in_sequence(1, true, 1));
  executor.run_all();
  const PendingAnswer backlogged(in_sequence(2, true, 2));
  a = hold(signature("a"));
  const PendingAnswer next(in_sequence(1, false, 3));
  executor.run_all();
  EXPECT_THAT(next.values(), ElementsAre(3));
  EXPECT_FALSE(backlogged.done());
  repository.drain();
  executor.run_all();
  EXPECT_THAT(backlogged.values(), ElementsAre(2));
}

TEST_F(Ensembles, ALiveSequencePassesTheBacklogOfAnInnerEnsemble) {
  publish_stateful("a");
  load({step("a", "in", "out")}, signature("inner"));
  policy.max_inflight_requests = 1;
  load({step("inner", "in", "out")});
  run(in_sequence(1, true, 1));
  const PendingAnswer backlogged(in_sequence(2, true, 2));
  Request last = in_sequence(1, false, 3);
  last.sequence->end = true;
  EXPECT_THAT(run(last), ElementsAre(3));
  EXPECT_THAT(backlogged.values(), ElementsAre(2));
}

TEST_F(Ensembles, ALiveSequenceKeepsEvenTheStepsWithoutState) {
  publish(signature("a"), std::make_shared<Increment>());
  publish_stateful("b");
  load({step("a", "in", "t"), step("b", "t", "out")});
  EXPECT_THAT(run(in_sequence(1, true, 10)), ElementsAre(11));
  a = hold(signature("a"));
  EXPECT_THAT(run(in_sequence(1, false, 20)), ElementsAre(21));
  const PendingAnswer anew(in_sequence(1, true, 30));
  EXPECT_EQ(input_of(a->take()), 30);
}

TEST_F(Ensembles, ALiveSequenceKeepsItsEnsembleThroughAReloadAndAnUnload) {
  publish(signature("a"), std::make_shared<Increment>());
  publish_stateful("b");
  load({step("a", "in", "t"), step("b", "t", "out")});
  run(in_sequence(1, true, 1));
  load({step("b", "in", "out")});
  EXPECT_THAT(run(in_sequence(1, false, 10)), ElementsAre(11));
  EXPECT_THAT(run(in_sequence(1, true, 10)), ElementsAre(10));

  const std::weak_ptr<const Model> ensemble = repository.find("e", "");
  const std::weak_ptr<const Model> stateful = repository.find("b", "");
  for (const char* name : {"e", "b"}) repository.publish(name, {});
  executor.advance(900ms);
  EXPECT_THAT(run(in_sequence(1, false, 20)), ElementsAre(20));
  executor.advance(2s);
  EXPECT_TRUE(ensemble.expired() && stateful.expired());
}

TEST_F(Ensembles, FinishASequencesRequestsWhileTheServerStops) {
  publish_stateful("a");
  load({step("b", "in", "t"), step("a", "t", "out")});
  const auto pass_on = [&](std::int32_t value) {
    b->take().respond(output(value));
    executor.run_all();
  };
  const PendingAnswer first(in_sequence(1, true, 1));
  pass_on(1);
  const PendingAnswer second(in_sequence(1, false, 2));
  const PendingAnswer third(in_sequence(1, false, 3));
  const std::weak_ptr<const Model> ensemble = repository.find("e", "");
  const std::weak_ptr<const Model> stateful = repository.find("a", "");
  repository.drain();
  pass_on(2);
  pass_on(3);
  EXPECT_THAT(second.values(), ElementsAre(2));
  EXPECT_THAT(third.values(), ElementsAre(3));
  for (const char* name : {"e", "a"}) repository.publish(name, {});
  EXPECT_TRUE(ensemble.expired() && stateful.expired());
}

}  // namespace
}  // namespace ingot::server
