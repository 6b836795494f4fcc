#include "runtime/lockstep.h"

#include <gmock/gmock.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "fake_file.h"

namespace ingot::runtime {
namespace {

using testing::Each;
using testing::ElementsAre;

/// For each kernel, how many pieces a call has.
using Pieces = std::vector<std::intptr_t>;
constexpr std::intptr_t kFails = -1;

std::vector<Pieces> plans;
/// Such as "a0.1" for piece 1 of kernel 0 in the first call.
std::vector<std::string> pieces_run;

/// Its input's rows say which plan to follow. Like generated code, it runs a lone piece itself.
void follow_plan(ingot_abi_call* call) {
  const ingot_abi_task task = [](const void* name, std::intptr_t index, std::intptr_t worker) {
    EXPECT_EQ(worker, 0);
    pieces_run.push_back(*static_cast<const std::string*>(name) + std::to_string(index));
  };
  const std::int64_t number = call->inputs[0].dims[0];
  for (std::intptr_t kernel = 0; const std::intptr_t count : plans[number]) {
    if (count == kFails) return call->fail(call, INGOT_INVALID_ARGUMENT, "call %d", &number);
    const std::string name = static_cast<char>('a' + number) + std::to_string(kernel) + ".";
    call->profile(call, kernel++, 0);
    count == 1 ? task(&name, 0, 0) : call->parallel_for(call, task, &name, count);
  }
  for (const int index : {0, 1}) call->allocate_output(call, index, call->inputs[0].dims);
}

/// Each call's error message, or "".
std::vector<std::string> run_plans(std::vector<Pieces> given) {
  plans = std::move(given);
  pieces_run.clear();
  const Opened opened(FakeFile(follow_plan).bytes());
  std::vector<std::string> messages(plans.size(), "did not run");
  run_in_lockstep(plans.size(), [&](std::size_t number) {
    const std::vector<float> x(2 * number);
    const std::array<std::int64_t, 2> dims = {static_cast<std::int64_t>(number), 2};
    const ingot_input input = {x.data(), x.size() * sizeof(float), INGOT_FLOAT32, 2, dims.data()};
    std::array<ingot_output, 2> outputs = {};
    const ingot_status status =
        ingot_run(opened.executable.get(), &input, 1, outputs.data(), outputs.size(), nullptr);
    messages[number] = status == INGOT_OK ? "" : ingot_error_message();
    for (const ingot_output& output : outputs) ingot_free(output.data);
  });
  return messages;
}

TEST(Lockstep, CallsTakeTurnsAtEachPiece) {
  EXPECT_THAT(run_plans({{2, 2}, {2, 2}}), Each(""));
  EXPECT_THAT(pieces_run,
              ElementsAre("a0.0", "b0.0", "a0.1", "b0.1", "a1.0", "b1.0", "a1.1", "b1.1"));
  EXPECT_EQ(current_coroutine(), nullptr);
}

TEST(Lockstep, FewerPiecesAreSpreadOut) {
  run_plans({{4}, {2}, {0}});
  EXPECT_THAT(pieces_run, ElementsAre("a0.0", "a0.1", "b0.0", "a0.2", "a0.3", "b0.1"));
}

TEST(Lockstep, ACallThatGetsAheadWaitsForTheOthers) {
  run_plans({{1, 2}, {2, 2}});
  EXPECT_THAT(pieces_run, ElementsAre("a0.0", "b0.0", "b0.1", "a1.0", "b1.0", "a1.1", "b1.1"));
}

TEST(Lockstep, ACallFailsAlone) {
  EXPECT_THAT(run_plans({{2, kFails}, {2, 2}, {kFails}}), ElementsAre("call 0", "", "call 2"));
  EXPECT_THAT(pieces_run, ElementsAre("a0.0", "b0.0", "a0.1", "b0.1", "b1.0", "b1.1"));
}

TEST(Lockstep, RunsAnyNumberOfBodies) {
  for (const std::size_t count : {0, 1, 16, 17, 26}) {
    EXPECT_THAT(run_plans(std::vector<Pieces>(count, {3})), Each(""));
    EXPECT_EQ(pieces_run.size(), 3 * count);
  }
}

}  // namespace
}  // namespace ingot::runtime
