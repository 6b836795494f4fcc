#include "codegen/kernels/window_row.h"

#include <map>

#include "codegen/functions.h"

namespace ingot::codegen {

void add_window_row(const graph::ChannelwiseAnchor& anchor, const std::vector<Var>& totals,
                    const std::function<std::optional<Expr>(std::int64_t)>& input,
                    const std::function<Expr(int)>& weight) {
  const graph::WindowAxis& axis = anchor.patches.window.back();
  Exprs weights;
  for (int tap = 0; anchor.weights && tap < axis.size; ++tap) weights.push_back(weight(tap));

  // The pixels and taps that meet each column of the input.
  std::map<std::int64_t, std::vector<std::pair<int, int>>> columns;
  for (int pixel = 0; pixel < std::ssize(totals); ++pixel) {
    for (int tap = 0; tap < axis.size; ++tap) {
      columns[pixel * axis.stride + tap * axis.dilation].emplace_back(pixel, tap);
    }
  }
  for (const auto& [column, uses] : columns) {
    const std::optional<Expr> value = input(column);
    if (!value) continue;
    for (const auto& [pixel, tap] : uses) {
      const Var& total = totals[pixel];
      total.set(anchor.weights ? multiply_add(*value, weights[tap], total.get())
                               : combine(anchor.combine, total.get(), *value));
    }
  }
}

}  // namespace ingot::codegen
