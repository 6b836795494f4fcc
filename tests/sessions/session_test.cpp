// What only C++ can show. The rest is tested from Python.
#include "ingot/session.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

#include "ingot/builder.h"
#include "ingot/error.h"

namespace {
std::atomic<std::int64_t> allocations = 0;
}

void* operator new(std::size_t size) {
  ++allocations;
  if (void* memory = std::malloc(std::max<std::size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(std::max<std::size_t>(size, 1));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace ingot {
namespace {

InferenceSession make_session(std::int64_t batches) {
  Builder builder;
  const std::string x = builder.input("x", DType::kFloat32, {std::int64_t{2}});
  const std::string y = builder.op("Add", {x, x}, {}, "y");
  const std::string z = builder.op("Neg", {y}, {}, "z");
  const DataFlow flow(batches, {{x, "sum"}, {y, "all"}, {z, EveryN(2)}});
  InferenceSession session(builder.model(), flow, {}, {.compile = {.cache = false}});
  session.prepare();
  return session;
}

Tensor ones(Shape shape) {
  Tensor tensor(DType::kFloat32, std::move(shape));
  std::ranges::fill(tensor.elements<float>(), 1.0F);
  return tensor;
}

StepIOCallback lending(const Tensor& input, const Tensor& output, bool prefetch = true) {
  return {.input = [&](const std::string&, bool) { return &input; },
          .input_complete = [](const std::string&) {},
          .output = [&](const std::string&) { return &output; },
          .output_complete = [](const std::string&) {},
          .prefetch = prefetch};
}

std::int64_t allocations_of_a_warm_step(InferenceSession& session, const auto& io) {
  session.run(io);
  const std::int64_t before = allocations;
  session.run(io);
  return allocations - before;
}

TEST(Session, AllocatesNothingPerBatch) {
  const auto count = [](std::int64_t batches) {
    InferenceSession session = make_session(batches);
    const StepIO arrays = {{{"x", ones({batches, 2})}}, session.init_anchor_arrays()};
    const Tensor input = ones({2});
    const Tensor output = ones({2});
    std::vector counts = {allocations_of_a_warm_step(session, arrays),
                          allocations_of_a_warm_step(session, lending(input, output, true)),
                          allocations_of_a_warm_step(session, lending(input, output, false))};
    EXPECT_EQ(arrays.anchors.at("x").elements<float>().back(), batches);
    EXPECT_EQ(arrays.anchors.at("z").elements<float>().back(), -2);
    EXPECT_GT(counts.front(), 0) << "the library's allocations are not counted";
    return counts;
  };
  EXPECT_EQ(count(4), count(1000));
}

TEST(Session, PassesOnWhatPollThrows) {
  struct Stop {};
  InferenceSession session = make_session(std::int64_t{1} << 40);
  const Tensor input = ones({2});
  const Tensor output = ones({2});
  for (const bool prefetch : {true, false}) {
    EXPECT_THROW(session.run(lending(input, output, prefetch), [] { throw Stop(); }), Stop);
  }
  EXPECT_THROW(session.run(StepIOCallback()), Error);
}

}  // namespace
}  // namespace ingot
