// The Mersenne Twister MT19937, seeded and turned into float64 as in NumPy's RandomState.
#include "codegen/kernels/body.h"
#include "codegen/kernels/kernels.h"
#include "codegen/kernels/loops.h"

namespace ingot::codegen {
namespace {

constexpr std::int64_t kStateWords = 624;
constexpr std::int64_t kMiddleWord = 397;

// `extra` is more entropy, without which unseeded calls would repeat within some 2^16 of them.
void seed_state(Ptr state, Expr seed, Expr extra) {
  state.store(seed);
  const Var word(seed);
  loop(1, kStateWords, 1, [&](Expr i) {
    const Expr next = (word.get() ^ (word.get() >> 30)) * 1812433253 + convert(i, DType::kUInt32);
    word.set(select(i == 1, next ^ extra, next));
    (state + i).store(word.get());
  });
}

Expr temper(Expr y) {
  y = y ^ (y >> 11);
  y = y ^ ((y << 7) & 0x9D2C5680U);
  y = y ^ ((y << 15) & 0xEFC60000U);
  return y ^ (y >> 18);
}

// Replaces the state with the next, whose output it leaves right behind it. With the new words
// following the old, no index wraps around, and none is read within a vector of being written.
void advance(Ptr state, int lanes) {
  const auto words = [&](Expr first) { return (state + first).load({lanes}); };
  loop(0, kStateWords, lanes, [&](Expr i) {
    const Expr y = (words(i) & 0x80000000U) | (words(i + 1) & 0x7FFFFFFFU);
    const Expr next = words(i + kMiddleWord) ^ (y >> 1) ^ (-(y & 1) & 0x9908B0DFU);
    (state + (i + kStateWords)).store(next, {lanes});
  });
  loop(0, kStateWords, lanes, [&](Expr i) {
    const Expr next = words(i + kStateWords);
    (state + i).store(next, {lanes});
    (state + (i + kStateWords)).store(temper(next), {lanes});
  });
}

// 27 bits of the first word and 26 of the second, on a little-endian target.
Expr unit_interval(Expr pair) {
  const auto real = [](Expr bits) {
    return convert(convert(bits, DType::kInt32), DType::kFloat64);
  };
  return real((pair & 0xFFFFFFFFU) >> 5) * 0x1p-27 + real(pair >> 38) * 0x1p-53;
}

}  // namespace

void emit_stage(StageContext& context, const graph::RandomAnchor& anchor) {
  constexpr std::int64_t kNumbers = kStateWords / 2;
  const graph::Stage& stage = context.stage();
  const int lanes = context.lanes(DType::kFloat64);
  context.parallel_for(1, [&](Task& task, Expr, Expr) {
    const Ptr state = stack_array(DType::kUInt32, 2 * kStateWords);
    if (anchor.op.seed) {
      seed_state(state, convert(*anchor.op.seed, DType::kUInt32), 0);
    } else {
      const Expr seed = task.host().fresh_seed();
      seed_state(state, seed, task.host().fresh_seed());
    }
    const Ptr pairs = (state + kStateWords).as(DType::kUInt64);
    const Expr count = task(stage.shape.front());
    loop(0, count, kNumbers, [&](Expr begin) {
      advance(state, context.lanes(DType::kUInt32));
      vector_loop(
          begin, min(begin + kNumbers, count), lanes, false, [&](Expr i, const Lanes& active) {
            finish(task, stage, {{i}, active}, unit_interval((pairs + (i - begin)).load({lanes})));
          });
    });
  });
}

}  // namespace ingot::codegen
