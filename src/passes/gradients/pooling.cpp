// Each input pixel looks up the windows that hold it, so that nothing is scattered.
#include "passes/gradients/rules.h"
#include "passes/gradients/windows.h"

namespace ingot::passes::gradients {
namespace {

// The [rows, pixels] of a table, to broadcast against [n, rows, pixels, channels].
Expr for_each_channel(Expr table) { return table.placed_at(1, 4); }

// int32 [n, output pixels, channels]: the first tap of each window that holds its maximum.
Expr winning_taps(const Windows& windows, const Step& at) {
  const Expr inputs = windows.inputs();
  const Expr y = as_pixels(at.output());
  const Expr seen = as_pixels(at.input(0)).take(1, inputs);
  const Expr taps = seen.positions(1).cast(DType::kInt32);
  const auto none = static_cast<double>(inputs.extent(0).offset());
  const Expr wins = attains(seen, Fn::kMax, split_axis(y, 1, {1, y.extent(1)}));
  return windows.or_padding(select(wins, taps, none), for_each_channel(inputs), none)
      .reduce(Fn::kMin, {1})
      .squeeze({1});
}

}  // namespace

void rule(const graph::Pool& op, const Step& at) {
  const Windows windows(at.tape.builder(), op.window, at.shape(0), at.gradient.shape());
  const auto [outputs, taps] = windows.readers();
  // A miss reads the last pixel, so there must be one.
  const auto look_up = [&, table = outputs](Expr pixels) {
    return pixels.pad(1, 0, 1 - min(pixels.extent(1), 1), 0).take(1, table);
  };
  const Expr offered = look_up(as_pixels(at.gradient));
  const Expr counts =
      op.combine == Fn::kMax
          ? equal(look_up(winning_taps(windows, at)), for_each_channel(taps).cast(DType::kInt32))
          : for_each_channel(outputs).broadcast(offered.shape()) >= 0;
  at.give(0, as_image(select(counts, offered, 0).sum({1}), at.shape(0)));
}

}  // namespace ingot::passes::gradients
