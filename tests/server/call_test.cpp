#include "server/protocol/call.h"

#include <future>

#include "empty_service.h"
#include "held_model.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

Model signature(std::string name, std::int64_t version = 1, bool decoupled = false) {
  return {.name = std::move(name),
          .version = version,
          .inputs = {spec("x", DType::kInt32, {1, -1})},
          .outputs = {spec("y", DType::kInt32, {1, -1}), spec("z", DType::kInt32, {1, -1})},
          .decoupled = decoupled};
}

Call call_to(std::string model) {
  return {.model = std::move(model), .inputs = {{"x", int_row({1, 2})}}};
}

class Calls : public testing::Test, protected EmptyService {
 protected:
  Calls() {
    repository.publish(
        "m", {with_scheduler(signature("m", 1), old), with_scheduler(signature("m", 2), held)});
    repository.publish("stream", {with_scheduler(signature("stream", 1, true), held)});
  }
  ~Calls() override { held->jobs.clear(); }

  CancellationToken start(Call call, const Origin& origin = {}) {
    return start_call(service, std::move(call), origin,
                      [this](Answer answer) { answers.push_back(std::move(answer)); });
  }

  Error refusal_of(Call call) {
    answers.clear();
    start(std::move(call));
    EXPECT_EQ(answers.size(), 1);
    EXPECT_TRUE(answers.at(0).final);
    return answers.at(0).error.value();
  }

  std::vector<Answer> answers;
  std::shared_ptr<HeldJobs> old = std::make_shared<HeldJobs>();
  std::shared_ptr<HeldJobs> held = std::make_shared<HeldJobs>();
};

TEST_F(Calls, LendTheirInputsAndNameTheOutputs) {
  Call call = call_to("m");
  const std::byte* data = call.inputs[0].tensor.data();
  call.id = "mine";
  call.outputs = {"z", "y"};
  call.parameters = {{"priority", std::uint64_t{2}}, {"word", "w"}, {"sequence_id", "s"}};
  start(std::move(call), {.id = "origin's"});

  Job job = held->take();
  const Request& request = job.request();
  EXPECT_EQ(request.inputs[0]->data(), data);
  EXPECT_FALSE(request.owns_inputs);
  EXPECT_EQ(request.id, "mine");
  EXPECT_EQ(request.priority, 2);
  EXPECT_EQ(request.sequence->id, SequenceId("s"));
  EXPECT_EQ(request.parameters, (Parameters{{"word", "w"}}));
  EXPECT_EQ(request.wait, nullptr);
  EXPECT_THAT(request.outputs, ElementsAre(1, 0));

  job.respond({.outputs = {std::nullopt, int_row({})}, .parameters = {{"done", true}}});
  ASSERT_EQ(answers.size(), 1);
  ASSERT_EQ(answers[0].outputs.size(), 1);
  EXPECT_EQ(answers[0].outputs[0].name, "y");
  EXPECT_THAT(answers[0].outputs[0].tensor.shape(), ElementsAre(1, 0));
  EXPECT_EQ(answers[0].parameters, (Parameters{{"done", true}}));
  EXPECT_EQ(request.model->statistics->figures().success.count, 1);
}

TEST_F(Calls, ReachTheVersionThatTheyName) {
  Call call = call_to("m");
  call.version = "1";
  start(std::move(call));
  EXPECT_THAT(old->take().request().outputs, ElementsAre(0, 1));
  EXPECT_THAT(held->jobs, IsEmpty());
}

TEST_F(Calls, AreRefusedByAnAnswer) {
  const Error unknown = refusal_of(call_to("nobody"));
  EXPECT_EQ(unknown.code(), Code::kNotFound);
  EXPECT_THAT(unknown.what(), StartsWith("Model 'nobody' is not ready"));
  EXPECT_THAT(refusal_of(call_to("stream")).what(), HasSubstr("exec(decoupled=True)"));
  EXPECT_THAT(refusal_of({.model = "m"}).what(), HasSubstr("missing 'x'"));
  EXPECT_THAT(refusal_of({.model = "m", .inputs = {{"x", Tensor()}}}).what(),
              HasSubstr("expected the datatype INT32, got FP32"));
  Call call = call_to("m");
  call.outputs = {"w"};
  EXPECT_THAT(refusal_of(call).what(), HasSubstr("has no output 'w'"));
  call.version = "3";
  EXPECT_THAT(refusal_of(call).what(), HasSubstr("version 3 is not found"));
  EXPECT_THAT(held->jobs, IsEmpty());
}

TEST_F(Calls, NeedAReadyModel) {
  held->unready = "its worker died";
  const Error error = refusal_of(call_to("m"));
  EXPECT_EQ(error.code(), Code::kUnavailable);
  EXPECT_STREQ(error.what(), "Model 'm' is not ready: its worker died");
}

TEST_F(Calls, GoOnWhileTheServerDrains) {
  service.draining = true;
  start(call_to("m"));
  EXPECT_EQ(held->waiting(), 1);
}

TEST_F(Calls, StreamInOrder) {
  Call call = call_to("stream");
  call.streams = true;
  start(std::move(call));
  Job job = held->take();
  job.respond({.outputs = {int_row({1}), std::nullopt}, .final = false});
  job.respond({.outputs = {std::nullopt, int_row({2})}, .final = false});
  job.respond({});
  ASSERT_EQ(answers.size(), 3);
  EXPECT_EQ(answers[0].outputs.at(0).name, "y");
  EXPECT_EQ(answers[1].outputs.at(0).name, "z");
  EXPECT_FALSE(answers[1].final);
  EXPECT_TRUE(answers[2].final && answers[2].outputs.empty());
}

TEST_F(Calls, InheritFromTheirBatch) {
  const auto model = repository.find("m", "");
  const Clock::time_point late = Clock::now() + 2h;
  const auto ignore = [](const Request&, const Response&) {};
  std::vector<Job> batch;
  batch.emplace_back(Request{.model = model, .id = "first", .deadline = late}, ignore);
  start(call_to("m"), origin_of(batch));
  const Job of_one = held->take();
  EXPECT_EQ(of_one.request().id, "first");

  batch.emplace_back(Request{.model = model, .id = "second", .deadline = late - 1h}, ignore);
  start(call_to("m"), origin_of(batch));
  const Job of_two = held->take();
  EXPECT_EQ(of_two.request().id, "");
  EXPECT_EQ(of_two.request().deadline, late);

  batch[0].request().cancellation.cancel();
  EXPECT_TRUE(of_one.request().cancellation.cancelled());
  EXPECT_FALSE(of_two.request().cancellation.cancelled());
  batch[1].request().cancellation.cancel();
  EXPECT_TRUE(of_two.request().cancellation.cancelled());
  EXPECT_TRUE(start(call_to("m"), origin_of(batch)).cancelled());
}

TEST_F(Calls, AreCancelledAlone) {
  const Origin origin{.cancellations = {CancellationToken()}};
  const CancellationToken first = start(call_to("m"), origin);
  start(call_to("m"), origin);
  first.cancel();
  EXPECT_TRUE(held->take().request().cancellation.cancelled());
  EXPECT_FALSE(held->take().request().cancellation.cancelled());
  EXPECT_FALSE(origin.cancellations[0].cancelled());
}

TEST_F(Calls, EndAtTheirTimeLimitAndCancelTheCallee) {
  Call call = call_to("m");
  call.time_limit = 1ms;
  // The timer's thread may hold these a little longer than the test.
  const auto expired = std::make_shared<std::promise<Answer>>();
  const CancellationToken token =
      start_call(service, std::move(call), {},
                 [expired](Answer answer) { expired->set_value(std::move(answer)); });
  Job job = held->take();
  EXPECT_LE(job.request().deadline, Clock::now() + 1ms);
  std::promise<void> cancelled;
  const std::stop_callback watch(token.stop_token(), [&] { cancelled.set_value(); });
  ASSERT_EQ(cancelled.get_future().wait_for(60s), std::future_status::ready);

  const Answer answer = expired->get_future().get();
  EXPECT_TRUE(answer.final);
  EXPECT_THAT(answer.error.value().what(), StartsWith("Request timeout expired: model 'm'"));
  // A second answer would throw from the promise.
  EXPECT_NO_THROW(job.respond({.outputs = {int_row({1}), int_row({2})}}));
}

TEST_F(Calls, KeepNothingOnceAnswered) {
  const Origin origin{.cancellations = {CancellationToken()}};
  const auto kept = std::make_shared<std::int32_t>();
  Call call{.model = "m", .inputs = {{"x", {DType::kInt32, {1, 1}, kept.get(), kept}}}};
  call.time_limit = 1h;
  const CancellationToken token =
      start_call(service, std::move(call), origin, [kept](const Answer&) {});
  EXPECT_GT(kept.use_count(), 1);
  held->take().fail(Error(Code::kInternal, "no"));
  EXPECT_EQ(kept.use_count(), 1);
  origin.cancellations[0].cancel();
  EXPECT_FALSE(token.cancelled());
}

}  // namespace
}  // namespace ingot::server
