#include "codegen/kernels/transpose.h"

#include <algorithm>
#include <array>

#include "codegen/kernels/body.h"
#include "codegen/kernels/loops.h"

namespace ingot::codegen {
namespace {

using graph::Stage;
using graph::Term;

// Rows as short as an image's colours are stored several to a vector.
bool has_short_rows(const Stage& stage, std::size_t axis) {
  constexpr std::int64_t kShortRow = 4;
  const std::int64_t length = stage.shape.back().constant().value_or(0);
  return length > 0 && length <= kShortRow && stage.store.strides[axis] == length;
}

// An axis that the stage reads along, unless the last serves as well.
std::optional<std::size_t> axis_of_reading(const Stage& stage) {
  if (stage.shape.size() < 2 || stage.store.strides.back() != 1) return {};
  const std::size_t last = stage.shape.size() - 1;
  for (std::size_t axis = last; axis-- > 0;) {
    if (needs_no_gather(stage.body, axis) && reads_along(stage.body, axis) &&
        (!needs_no_gather(stage.body, last) || has_short_rows(stage, axis))) {
      return axis;
    }
  }
  return {};
}

// A tile has `lanes` rows along `axis`, and `columns` along the last.
struct Tiles {
  const Stage& stage;
  std::size_t axis;
  int lanes;
  int columns;

  void copy(Task& task, const Exprs& corner) const {
    const auto within = [&](std::size_t along, int most) {
      const Dim& extent = stage.shape[along];
      return divides(most, extent) ? most : min(task(extent) - corner[along], most);
    };
    const Expr height = within(axis, lanes);
    const Expr width = within(stage.shape.size() - 1, columns);
    const Lanes active = height.constant() == lanes ? Lanes{lanes} : first_lanes(lanes, height);
    const Expr fits = has_short_rows(stage, axis) ? height == lanes : width == columns;
    when(
        fits, [&] { transpose(task, corner, height, active); },
        [&] {
          loop(width, [&](Expr column) { finish(task, stage, span(corner, column, active)); });
        });
  }

  void transpose(Task& task, const Exprs& corner, Expr height, const Lanes& active) const {
    const bool packed = has_short_rows(stage, axis);
    const Ptr values = stack_array(stage.body.dtype(), std::int64_t{columns} * lanes);
    loop(columns, [&](Expr column) {
      const Span down = span(corner, column, packed ? Lanes{lanes} : active);
      (values + column * lanes).store(evaluate(task, stage.body, down), {lanes});
    });
    Exprs vectors;
    for (int i = 0; i < columns; ++i) vectors.push_back((values + i * lanes).load({lanes}));
    vectors = interleaved(vectors, lanes);
    const Ptr to = task.output() + offset_of(task, stage.store, corner);
    const Expr step = packed ? lanes : task(stage.store.strides[axis]);
    for (int i = 0; i < columns; ++i) {
      when(packed ? 1 : i < height, [&] { (to + i * step).store(vectors[i], {lanes}); });
    }
  }

  [[nodiscard]] Span span(Exprs corner, Expr column, const Lanes& active) const {
    corner.back() = corner.back() + column;
    return {std::move(corner), active, axis};
  }
};

}  // namespace

bool needs_no_gather(const graph::Body& body, std::size_t axis) {
  std::vector<bool> changes;
  for (const Term& term : body.terms) {
    const Dim stride = term.has_access() ? term.operand.access.strides[axis] : 0;
    const bool follows = std::ranges::any_of(term.arguments, [&](int i) { return changes[i]; });
    if (term.kind == Term::Kind::kLoad && (follows || (stride != 0 && stride != 1))) return false;
    changes.push_back(follows || stride != 0);
  }
  return true;
}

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

bool emit_if_transposition(StageContext& context) {
  const Stage& stage = context.stage();
  const Dims& shape = stage.shape;
  const auto found = axis_of_reading(stage);
  if (!found || size_of(stage.body.dtype()) < 4) return false;
  const std::size_t axis = *found;
  const int lanes = context.lanes(stage.body.dtype());
  const int columns = has_short_rows(stage, axis) ? static_cast<int>(shape.back().offset()) : lanes;
  if (always_at_most(shape[axis], lanes / 2 - 1) || always_at_most(shape.back(), columns - 1)) {
    return false;
  }

  const Tiles tiles{stage, axis, lanes, columns};
  Dims items = shape;
  items[axis] = ceil_div(shape[axis], lanes);
  items.back() = ceil_div(shape.back(), columns);
  context.parallel_for(product(items), [&](Task& task, Expr begin, Expr end) {
    for_each_position(task, items, begin, end, [&](Exprs corner) {
      corner[axis] = corner[axis] * lanes;
      corner.back() = corner.back() * columns;
      tiles.copy(task, corner);
    });
  });
  return true;
}

}  // namespace ingot::codegen
