#include "codegen/shuffle.h"

#include "codegen/lang_state.h"

namespace ingot::codegen {
namespace {

// In blocks of `step` lanes, the odd ones of `a` change places with the even ones of `b`.
void exchange(Expr& a, Expr& b, int step) {
  const int lanes = a.lanes();
  const auto blocks = [&](int first) {
    std::vector<int> indices(lanes);
    for (int i = 0; i < lanes; ++i) indices[i] = ((i & step) == 0 ? i : lanes + i - step) + first;
    return Expr(ir().CreateShuffleVector(a.raw(), b.raw(), indices), a.dtype());
  };
  const Expr even = blocks(0);
  b = blocks(step);
  a = even;
}

}  // namespace

Exprs transposed(Exprs rows) {
  const auto size = static_cast<int>(rows.size());
  for (int step = size / 2; step > 0; step /= 2) {
    for (int row = 0; row < size; ++row) {
      if ((row & step) == 0) exchange(rows[row], rows[row + step], step);
    }
  }
  return rows;
}

Expr sum_of_each(Exprs rows) {
  for (int step = static_cast<int>(rows.size()) / 2; step > 0; step /= 2) {
    for (int row = 0; row < step; ++row) {
      exchange(rows[row], rows[row + step], step);
      rows[row] = rows[row] + rows[row + step];
    }
  }
  return rows.front();
}

}  // namespace ingot::codegen
