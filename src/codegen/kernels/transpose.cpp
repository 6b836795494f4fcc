#include "codegen/kernels/transpose.h"

#include <algorithm>
#include <array>

#include "codegen/kernels/body.h"
#include "codegen/kernels/loops.h"

namespace ingot::codegen {
namespace {

using graph::Stage;
using graph::Term;

// The first lane of each vector in turn, then the second of each, and so on.
Exprs interleaved(const Exprs& vectors, int lanes) {
  const auto count = static_cast<int>(vectors.size());
  Exprs result;
  // Shuffles take two operands, so many vectors go in rounds of pairs.
  if (count > 2 && count % 2 == 0) {
    std::array<Exprs, 2> halves;
    for (int i = 0; i < count; ++i) halves[i % 2].push_back(vectors[i]);
    for (Exprs& half : halves) half = interleaved(half, lanes);
    for (int i = 0; i < count / 2; ++i) {
      result = joined(result, interleaved({halves[0][i], halves[1][i]}, lanes));
    }
    return result;
  }
  for (int first = 0; first < count * lanes; first += lanes) {
    Exprs elements;
    for (int i = first; i < first + lanes; ++i)
      elements.push_back(lane(vectors[i % count], i / count));
    result.push_back(from_lanes(elements));
  }
  return result;
}

// The axis along which every load is consecutive or still, if one is neither along the last.
std::optional<std::size_t> axis_of_reading(const Stage& stage) {
  const auto reads_along = [&](std::size_t axis) {
    return std::ranges::all_of(stage.body.terms, [&](const Term& term) {
      if (term.kind != Term::Kind::kLoad) return true;
      const Dim& stride = term.operand.access.strides[axis];
      return stride == 0 || stride == 1;
    });
  };
  const auto moves_along = [&](std::size_t axis) {
    return std::ranges::any_of(stage.body.terms, [&](const Term& term) {
      return term.kind == Term::Kind::kLoad && term.operand.access.strides[axis] == 1;
    });
  };
  const auto gathers = [](const Term& term) { return !term.lookups.empty(); };
  if (stage.shape.size() < 2 || stage.store.strides.back() != 1 ||
      std::ranges::any_of(stage.body.terms, gathers) || reads_along(stage.shape.size() - 1)) {
    return {};
  }
  for (std::size_t axis = stage.shape.size() - 1; axis-- > 0;) {
    if (reads_along(axis) && moves_along(axis)) return axis;
  }
  return {};
}

}  // namespace

bool emit_if_transposition(StageContext& context) {
  const Stage& stage = context.stage();
  const Dims& shape = stage.shape;
  const DType dtype = stage.body.dtype();
  const auto found = axis_of_reading(stage);
  if (!found || size_of(dtype) < 4) return false;
  const std::size_t axis = *found;
  const int lanes = context.lanes(dtype);

  // Rows as short as an image's colours are stored several to a vector.
  constexpr std::int64_t kShortRow = 4;
  const bool short_rows = shape.back().constant() && shape.back().offset() > 0 &&
                          shape.back().offset() <= kShortRow &&
                          stage.store.strides[axis] == shape.back();
  const int columns = short_rows ? static_cast<int>(shape.back().offset()) : lanes;
  if (always_at_most(shape[axis], lanes - 1) || always_at_most(shape.back(), columns - 1)) {
    return false;
  }

  Dims items = shape;
  items[axis] = ceil_div(shape[axis], lanes);
  items.back() = ceil_div(shape.back(), columns);
  context.parallel_for(product(items), [&](Task& task, Expr begin, Expr end) {
    for_each_position(task, items, begin, end, [&](Exprs corner) {
      corner[axis] = corner[axis] * lanes;
      corner.back() = corner.back() * columns;
      const Expr rows_here =
          divides(lanes, shape[axis]) ? lanes : min(task(shape[axis]) - corner[axis], lanes);
      const Expr columns_here = divides(columns, shape.back())
                                    ? columns
                                    : min(task(shape.back()) - corner.back(), columns);
      const auto column_at = [&](Expr column, const Lanes& active) {
        Span span{corner, active, axis};
        span.position.back() = corner.back() + column;
        return span;
      };
      const auto whole_tile = [&] {
        const Ptr values = stack_array(dtype, std::int64_t{columns} * lanes);
        loop(columns, [&](Expr column) {
          const Expr value = evaluate(task, stage.body, column_at(column, {lanes}));
          (values + column * lanes).store(value, {lanes});
        });
        Exprs vectors;
        for (int i = 0; i < columns; ++i) vectors.push_back((values + i * lanes).load({lanes}));
        vectors = interleaved(vectors, lanes);
        const Ptr to = task.output() + offset_of(task, stage.store, corner);
        const Expr step = short_rows ? lanes : task(stage.store.strides[axis]);
        for (int i = 0; i < columns; ++i) (to + i * step).store(vectors[i], {lanes});
      };
      when((rows_here == lanes) & (columns_here == columns), whole_tile, [&] {
        const Lanes active = first_lanes(lanes, rows_here);
        loop(columns_here, [&](Expr column) { finish(task, stage, column_at(column, active)); });
      });
    });
  });
  return true;
}

}  // namespace ingot::codegen
