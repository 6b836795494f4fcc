// The part of Builder that rearranges elements.
#include <algorithm>

#include "core/fail.h"
#include "graph/access.h"
#include "graph/builder.h"
#include "graph/identity_view.h"

namespace ingot::graph {
namespace {

bool may_be_one(const Dim& extent) {
  return !always_at_most(2, extent) && !always_at_most(extent, 0) &&
         !(extent.offset() == 0 && std::ranges::any_of(extent.terms(), [&](const Dim::Term& term) {
             return std::abs(term.coefficient) > 1 && exact_div(extent, term.coefficient);
           }));
}

// Whether `capped` is min(`extent`, at least 2), as when a table is sliced to a sequence's length.
// Neither can then be 1 without the other, so they broadcast only by being equal.
bool is_capped(const Dim& capped, const Dim& extent) {
  if (capped.offset() != 0 || capped.terms().size() != 1) return false;
  const Dim::Atom& atom = *capped.terms().front().factors.front();
  return atom.kind == Dim::Atom::Kind::kMin && atom.left == extent &&
         always_at_most(2, atom.right) && capped == min(atom.left, atom.right);
}

bool may_stretch(const Dim& from, const Dim& to) {
  return from != to && may_be_one(from) && !is_capped(from, to) && !is_capped(to, from);
}

// A message with a "%d" for each extent.
std::string shape_pattern(const Dims& shape) {
  return fmt::format("[{}]", fmt::join(std::vector(shape.size(), std::string_view("%d")), ", "));
}

// The view that reads through `outer` and then through `inner`.
View compose(const View& inner, const View& outer) {
  View view = inner;
  for (View::Axis& axis : view.axes) {
    if (axis.follows == View::kFixed) continue;
    const View::Axis& next = outer.axes[axis.follows];
    axis = {next.follows, axis.start + axis.step * next.start,
            next.follows == View::kFixed ? 1 : axis.step * next.step};
  }
  return view;
}

}  // namespace

Value* Builder::view(Value* x, View view, Dims shape) {
  if (const auto* inner = produced_by<View>(x)) {
    view = compose(*inner, view);
    x = x->producer->inputs.front();
  }
  if (shape == x->shape && view.axes == identity_view(x->rank()).axes) return x;
  return add(std::move(view), {x}, {x->dtype, std::move(shape)});
}

Value* Builder::reshape(Value* x, Dims shape) {
  if (shape == x->shape) return x;
  for (Dim& extent : shape) extent = not_negative(extent);
  require({equal(product(x->shape), product(shape))},
          fmt::format("a tensor of shape {} cannot take the shape {}", shape_pattern(x->shape),
                      shape_pattern(shape)),
          joined(x->shape, shape));
  if (produced_by<Reshape>(x) != nullptr) x = x->producer->inputs.front();
  return shape == x->shape ? x : add(Reshape{}, {x}, {x->dtype, std::move(shape)});
}

Value* Builder::transpose(Value* x, std::span<const int> permutation) {
  if (!std::ranges::is_permutation(permutation, natural_order(x->rank()))) {
    fail(Code::kInvalidArgument, "[{}] is not an order of the axes of a tensor of shape {}",
         fmt::join(permutation, ", "), to_string(x->shape));
  }
  View map;
  for (const int axis : inverse(permutation)) map.axes.push_back({axis});
  return view(x, std::move(map), permuted(x->shape, permutation));
}

Value* Builder::slice(Value* x, int axis, const Dim& start, const Dim& count, const Dim& step) {
  check_axis(x, axis);
  // What is known of one part of a shape stays known, though the rest of it may depend on data.
  if (x->rank() == 1 && count == 1 && produced_by<Concat>(x) != nullptr) {
    Dim position = start;
    for (Value* part : x->producer->inputs) {
      if (always_at_most(0, position) && always_at_most(position + 1, part->shape[0])) {
        return slice(part, 0, position, 1);
      }
      position = position - part->shape[0];
    }
  }
  View map = identity_view(x->rank());
  map.axes[axis] = {axis, start, always_at_most(count, 1) ? 1 : step};
  Dims shape = x->shape;
  shape[axis] = count;
  return view(x, std::move(map), std::move(shape));
}

// Broadcasts with no check; the shapes are already required to fit.
Value* Builder::stretch(Value* x, const Dims& shape) {
  View map;
  const int added = static_cast<int>(shape.size()) - x->rank();
  for (int axis = 0; axis < x->rank(); ++axis) {
    const Dim& from = x->shape[axis];
    if (!may_stretch(from, shape[added + axis])) {
      map.axes.push_back({added + axis});
    } else if (from == 1) {
      map.axes.push_back({View::kFixed});
    } else {
      map.axes.push_back({added + axis, 0, 1 - indicator_equal(from, 1)});
    }
  }
  return view(x, std::move(map), shape);
}

Value* Builder::broadcast(Value* x, const Dims& shape) {
  const std::string message = fmt::format("a tensor of shape {} does not broadcast to {}",
                                          shape_pattern(x->shape), shape_pattern(shape));
  if (x->shape.size() > shape.size()) require({}, message, joined(x->shape, shape));
  for (std::size_t back = 1; back <= x->shape.size(); ++back) {
    const Dim& from = x->shape[x->shape.size() - back];
    const Dim& to = shape[shape.size() - back];
    std::vector<Condition> any_of = {equal(from, to)};
    if (may_stretch(from, to)) any_of.push_back(equal(from, 1));
    require(std::move(any_of), message, joined(x->shape, shape));
  }
  return stretch(x, shape);
}

Dims Builder::broadcast_shapes(const Dims& a, const Dims& b) {
  Dims shape = a.size() > b.size() ? a : b;
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    Dim& extent = shape[shape.size() - back];
    if (x == y || x == 1 || y == 1) {
      extent = x == 1 ? y : x;
      continue;
    }
    std::vector<Condition> any_of = {equal(x, y)};
    if (may_stretch(x, y)) any_of.push_back(equal(x, 1));
    if (may_stretch(y, x)) any_of.push_back(equal(y, 1));
    require(
        std::move(any_of),
        fmt::format("the shapes {} and {} do not broadcast", shape_pattern(a), shape_pattern(b)),
        joined(a, b));
    if (may_stretch(x, y) && may_stretch(y, x)) {
      extent = broadcast_extent(x, y);
    } else {
      extent = may_stretch(x, y) || y.constant() || is_capped(x, y) ? y : x;
    }
  }
  return shape;
}

Value* Builder::expect_shape(Value* x, const Dims& shape) {
  if (x->shape == shape) return x;
  const std::string message = fmt::format("expected the shape {}, but got {}", shape_pattern(shape),
                                          shape_pattern(x->shape));
  if (x->shape.size() != shape.size()) require({}, message, joined(shape, x->shape));
  for (int axis = 0; axis < x->rank(); ++axis) {
    require({equal(x->shape[axis], shape[axis])}, message, joined(shape, x->shape));
  }
  return view(x, identity_view(x->rank()), shape);
}

Value* Builder::concat(std::vector<Value*> parts, int axis) {
  if (parts.empty()) fail(Code::kInvalidArgument, "there is nothing to concatenate");
  Type type = parts.front()->type();
  check_axis(parts.front(), axis);
  for (const Value* part : parts) {
    if (part->dtype != type.dtype || part->shape.size() != type.shape.size()) {
      fail(Code::kInvalidArgument, "{}{} and {}{} cannot be concatenated", name_of(type.dtype),
           to_string(parts.front()->shape), name_of(part->dtype), to_string(part->shape));
    }
    for (int each = 0; each < part->rank(); ++each) {
      if (!type.shape[each].constant() && part->shape[each].constant()) {
        type.shape[each] = part->shape[each];
      }
    }
  }
  Dim total = 0;
  for (Value*& part : parts) {
    type.shape[axis] = part->shape[axis];
    part = expect_shape(part, type.shape);
    total = total + part->shape[axis];
  }
  type.shape[axis] = total;
  std::erase_if(parts, [&](const Value* part) { return part->shape[axis] == 0; });
  if (parts.empty()) return broadcast(scalar(type.dtype, 0), type.shape);
  return parts.size() == 1 ? parts.front() : add(Concat{axis}, std::move(parts), type);
}

std::vector<Value*> Builder::index_operands(const Value* data, const std::vector<int>& axes,
                                            std::vector<Value*> indices, const Dims& shape) {
  if (axes.size() != data->shape.size() || std::ranges::count(axes, kIndexed) != indices.size()) {
    fail(Code::kInvalidArgument, "the indices do not fit data of shape {}", to_string(data->shape));
  }
  for (int axis = 0; axis < data->rank(); ++axis) {
    if (axes[axis] == kIndexed) continue;
    const Dim& reach = shape.at(axes[axis]);
    require({at_most(reach, data->shape[axis])},
            "the indices span %d positions on axis %d, but the data has %d",
            {reach, axis, data->shape[axis]});
  }
  for (Value*& index : indices) {
    if (!is_integer(index->dtype)) {
      fail(Code::kInvalidArgument, "indices must be integers, but are {}", name_of(index->dtype));
    }
    index = broadcast(cast(index, DType::kInt64), shape);
  }
  return indices;
}

Value* Builder::gather(Value* data, std::vector<int> axes, std::vector<Value*> indices,
                       Dims shape) {
  std::vector<Value*> inputs = index_operands(data, axes, std::move(indices), shape);
  inputs.insert(inputs.begin(), data);
  return add(Gather{std::move(axes)}, std::move(inputs), {data->dtype, std::move(shape)});
}

Value* Builder::scatter(Value* data, Scatter scatter, Value* updates, std::vector<Value*> indices) {
  if (updates->dtype != data->dtype ||
      (scatter.combine && !accepts(*scatter.combine, data->dtype))) {
    fail(Code::kInvalidArgument, "{} updates cannot be applied to {} data in this way",
         name_of(updates->dtype), name_of(data->dtype));
  }
  std::vector<Value*> inputs =
      index_operands(data, scatter.axes, std::move(indices), updates->shape);
  inputs.insert(inputs.begin(), {data, updates});
  return add(std::move(scatter), std::move(inputs), data->type());
}

Value* Builder::compact(Value* mask) {
  if (mask->dtype != DType::kBool || mask->rank() != 1) {
    fail(Code::kInvalidArgument, "expected a bool vector, but got {}{}", name_of(mask->dtype),
         to_string(mask->shape));
  }
  Value* total = reduce(Fn::kAdd, cast(mask, DType::kInt64), {0});
  const auto known = known_dims(total);
  const Dim count = known ? known->front() : symbols_->fresh();
  if (!known) append(ReadDims{}, {total}).symbols = {count};
  return add(Compact{}, {mask}, {DType::kInt64, {count}});
}

Value* Builder::arg_sort(Value* x, ArgSort sort, const Dim& count) {
  check_axis(x, 0);
  Dims shape = x->shape;
  require({at_most(count, shape.back())}, "cannot pick %d elements from an axis of size %d",
          {count, shape.back()});
  shape.back() = not_negative(count);
  return add(sort, {x}, {DType::kInt64, std::move(shape)});
}

}  // namespace ingot::graph
