// How much a worker takes at once, of a model whose work is known.
#include "batcher_fixture.h"
#include "runtime/lockstep.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;

class Turn : public BatcherFixture {
 protected:
  Turn() { use({.max_batch_size = 4, .size_is_default = true}); }

  /// 100 elements are a work of 1, and that of 13 is unknown.
  void use(const BatchPolicy& policy) {
    const auto run = [this](const Tensors& inputs, const RunOptions&) {
      calls.push_back(inputs[0]->shape());
      in_lockstep.push_back(runtime::current_coroutine() != nullptr);
      return checked_copy(inputs);
    };
    const auto estimate = [](const Tensors& inputs) {
      const auto count = static_cast<double>(inputs[0]->element_count());
      return count == 13 ? 0 : count / 100;
    };
    const auto backend = std::make_shared<CompiledBackend>(run, estimate);
    model = with_scheduler({.max_batch_size = policy.max_batch_size},
                           make_dynamic_batcher(backend, policy, executor));
  }

  /// Sends a row of each length, and gives the calls of each turn.
  std::vector<std::vector<Shape>> turns_for(const std::vector<std::int64_t>& lengths) {
    std::vector<const Responses*> answers;
    answers.reserve(lengths.size());
    for (const std::int64_t length : lengths) answers.push_back(&send(counting({1, length}, 0)));
    std::vector<std::vector<Shape>> turns;
    while (executor.waiting() > 0) {
      executor.run_one();
      turns.push_back(std::exchange(calls, {}));
    }
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      expect_copy(*answers[i], counting({1, lengths[i]}, 0));
    }
    return turns;
  }

  using Calls = std::vector<Shape>;
  std::vector<bool> in_lockstep;
};

TEST_F(Turn, LightBatchesOfOtherShapesRunInLockstepWithTheLongestFirst) {
  EXPECT_THAT(turns_for({20, 25, 20, 28, 27}),
              ElementsAre(Calls{{2, 20}, {1, 28}, {1, 25}}, Calls{{1, 27}}));
  EXPECT_THAT(in_lockstep, ElementsAre(true, true, true, false));
}

TEST_F(Turn, LockstepNeedsOneSideToBeLight) {
  EXPECT_THAT(turns_for({40, 41, 10}), ElementsAre(Calls{{1, 40}}, Calls{{1, 41}, {1, 10}}));
  EXPECT_THAT(turns_for({10, 40, 41}), ElementsAre(Calls{{1, 40}, {1, 10}}, Calls{{1, 41}}));
}

TEST_F(Turn, AHeavyOrUnknownRequestIsNoCompanyAndIsNotOvertaken) {
  EXPECT_THAT(
      turns_for({10, 500, 11, 13, 12}),
      ElementsAre(Calls{{1, 10}}, Calls{{1, 500}}, Calls{{1, 11}}, Calls{{1, 13}}, Calls{{1, 12}}));
}

TEST_F(Turn, ABatchOfTheDefaultSizeEndsOnceItHasEnoughWork) {
  EXPECT_THAT(turns_for({50, 50, 50}), ElementsAre(Calls{{2, 50}}, Calls{{1, 50}}));
  EXPECT_THAT(turns_for({500, 500}), ElementsAre(Calls{{1, 500}}, Calls{{1, 500}}));
  EXPECT_THAT(turns_for({13, 13, 13}), ElementsAre(Calls{{3, 13}}));
}

TEST_F(Turn, AConfiguredSizeIsFilled) {
  use({.max_batch_size = 4});
  EXPECT_THAT(turns_for({500, 500, 500}), ElementsAre(Calls{{3, 500}}));
  use({.max_batch_size = 4, .size_is_default = true, .preferred_sizes = {2}});
  EXPECT_THAT(turns_for({500, 500}), ElementsAre(Calls{{2, 500}}));
  EXPECT_THAT(turns_for({1, 2}), ElementsAre(Calls{{1, 1}}, Calls{{1, 2}}));
}

TEST_F(Turn, NoMoreBatchesRunTogetherThanABatchHasRows) {
  use({.max_batch_size = 2});
  EXPECT_THAT(turns_for({1, 2, 3}), ElementsAre(Calls{{1, 2}, {1, 1}}, Calls{{1, 3}}));
  use({.max_batch_size = 0});
  EXPECT_THAT(turns_for({1, 2}), ElementsAre(Calls{{1, 1}}, Calls{{1, 2}}));
}

TEST_F(Turn, RequestsThatCannotBeJoinedRunInLockstep) {
  use({.max_batch_size = 0, .size_is_default = true});
  EXPECT_THAT(turns_for({20, 20, 200}), ElementsAre(Calls{{1, 20}, {1, 20}}, Calls{{1, 200}}));
}

TEST_F(Turn, BadDataInLockstepFailsOnlyItsOwnRequest) {
  const Responses& joined = send(counting({1, 2}, 0));
  const Responses& bad = send(counting({1, 2}, -5));
  const Responses& other = send(counting({1, 3}, 0));
  executor.run_one();
  expect_copy(joined, counting({1, 2}, 0));
  expect_error(bad, Code::kInvalidArgument, "negative");
  expect_copy(other, counting({1, 3}, 0));
}

}  // namespace
}  // namespace ingot::server
