#include "server/scheduling/response_cache.h"

#include "held_model.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;

constexpr std::int64_t kLimit = 100'000;

Tensor texts(const std::vector<std::string_view>& values) {
  return Tensor::of_bytes({std::ssize(values)}, values);
}

class Cache : public testing::Test {
 protected:
  [[nodiscard]] std::shared_ptr<const Model> load() const {
    return with_scheduler({.name = "m", .outputs = {TensorSpec{}}}, cache.in_front_of(inner));
  }

  [[nodiscard]] Request request(std::int32_t value) const {
    return request_to(model, {int_row({value}), std::nullopt});
  }

  /// If it is not, the model answers with `output`.
  bool is_hit(Request sent, Tensor output = int_row({0})) {
    const PendingAnswer answer(std::move(sent));
    const bool reached_model = inner->waiting() > 0;
    if (reached_model) inner->take().respond({.outputs = {std::move(output)}});
    EXPECT_EQ(answer.responses().at(0).cache.value().hit, !reached_model);
    return !reached_model;
  }

  ResponseCache cache{kLimit};
  std::shared_ptr<HeldJobs> inner = std::make_shared<HeldJobs>();
  std::shared_ptr<const Model> model = load();
};

TEST_F(Cache, AnswersARepeatAtOnceFromACopy) {
  const auto memory = std::make_shared<std::int32_t>(5);
  const PendingAnswer first(request(1));
  inner->take().respond({.outputs = {Tensor(DType::kInt32, {1}, memory.get(), memory)},
                         .parameters = {{"note", true}}});
  *memory = 6;
  Request repeat = request(1);
  repeat.id = "another";
  repeat.priority = 2;
  const PendingAnswer second(repeat);
  EXPECT_THAT(second.values(), ElementsAre(5));
  EXPECT_TRUE(second.responses().at(0).parameters.contains("note"));
  EXPECT_EQ(model->statistics->figures().cache_hit.count, 1);
  EXPECT_EQ(model->statistics->figures().cache_miss.count, 1);
}

TEST_F(Cache, TellsApartAllThatAnAnswerDependsOn) {
  const std::vector<std::function<void(Request&)>> changes = {
      [](Request&) {},
      [](Request& r) { r.inputs[0] = int_row({2}); },
      [](Request& r) { r.inputs[0] = int_row({1}).reshaped({1}); },
      [](Request& r) { r.inputs[0] = tensor_of<std::uint32_t>(DType::kUInt32, {1, 1}, {1}); },
      [](Request& r) { std::swap(r.inputs[0], r.inputs[1]); },
      [](Request& r) { r.inputs[1] = int_row({}); },
      [](Request& r) { r.inputs[1] = texts({"ab", "c"}); },
      [](Request& r) { r.inputs[1] = texts({"a", "bc"}); },
      [](Request& r) { r.outputs = {1}; },
      [](Request& r) { r.parameters["a"] = std::uint64_t{0}; },
      [](Request& r) { r.parameters["a"] = std::uint64_t{1}; },
      [](Request& r) { r.parameters["a"] = 0.0; },
      [](Request& r) { r.parameters["a"] = std::string("bc"); },
      [](Request& r) { r.parameters["ab"] = std::string("c"); }};
  // All stay alive, so equal strings lie at different addresses.
  std::vector<Request> sent;
  for (const bool second_round : {false, true}) {
    for (const auto& change : changes) {
      change(sent.emplace_back(request(1)));
      EXPECT_EQ(is_hit(sent.back()), second_round) << "change " << &change - changes.data();
    }
  }
}

TEST_F(Cache, DropsTheLeastRecentlyUsedOfAnyModel) {
  const Tensor large(DType::kUInt8, {kLimit * 2 / 5});
  const Request of_another = request_to(load(), {int_row({1}), std::nullopt});
  EXPECT_FALSE(is_hit(request(1), large));
  EXPECT_FALSE(is_hit(of_another, large));
  EXPECT_TRUE(is_hit(request(1)));
  EXPECT_FALSE(is_hit(request(2), large));
  EXPECT_TRUE(is_hit(request(1)));
  EXPECT_TRUE(is_hit(request(2)));
  EXPECT_FALSE(is_hit(of_another));
}

TEST_F(Cache, AResponseAboveTheLimitDisplacesNothing) {
  is_hit(request(1));
  is_hit(request(2), texts({std::string(kLimit, 'x')}));
  EXPECT_FALSE(is_hit(request(2)));
  EXPECT_TRUE(is_hit(request(1)));
}

TEST_F(Cache, EmptyResponsesTakeRoomToo) {
  for (int i = 0; i < kLimit / 100; ++i) is_hit(request(i), int_row({}));
  EXPECT_FALSE(is_hit(request(0)));
}

TEST_F(Cache, EntriesGoWithTheirModel) {
  const Tensor large(DType::kUInt8, {kLimit * 2 / 5});
  is_hit(request(1), large);
  for (int i = 0; i < 5; ++i) EXPECT_FALSE(is_hit(request_to(load(), {int_row({1})}), large));
  EXPECT_TRUE(is_hit(request(1))) << "the others left their room";
}

TEST_F(Cache, KeepsNoErrorAndNothingOfASequence) {
  const PendingAnswer failed(request(1));
  inner->take().fail(Error(Code::kInternal, "no"));
  EXPECT_EQ(failed.error(), "no");
  EXPECT_FALSE(is_hit(request(1)));

  for (const std::int32_t value : {1, 2}) {
    Request step = request(value);
    step.sequence = {.id = 1U, .start = true};
    const PendingAnswer answer(step);
    inner->take().respond({.outputs = {int_row({9})}});
    EXPECT_FALSE(answer.responses().at(0).cache);
  }
  EXPECT_FALSE(is_hit(request(2)));
}

TEST_F(Cache, PassesTheRestOn) {
  const PendingAnswer first(request(1));
  const PendingAnswer twin(request(1));
  EXPECT_EQ(model->scheduler->waiting(), 2);
  inner->take().respond({.outputs = {int_row({3})}});
  inner->take().respond({.outputs = {int_row({3})}});
  EXPECT_THAT(twin.values(), ElementsAre(3));
  model->scheduler->abandon(4U);
  EXPECT_THAT(inner->abandoned, ElementsAre(SequenceId(4U)));
}

}  // namespace
}  // namespace ingot::server
