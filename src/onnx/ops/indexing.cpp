// Operators whose data decides which elements are read or written.
#include <array>

#include "core/fail.h"
#include "onnx/ops/alike.h"
#include "onnx/ops/selection.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Expr index_input(Node& node, int min_rank = 0, int max_rank = INGOT_MAX_RANK) {
  const Expr indices = node.ranked_input(1, min_rank, max_rank);
  if (!is_integer(indices.dtype())) {
    fail(Code::kInvalidArgument, "the indices must be integers, but are {}",
         name_of(indices.dtype()));
  }
  return indices;
}

/// Where a lone constant index points, which is required to be within the extent.
std::optional<Dim> known_position(Expr indices, const Dim& extent) {
  const std::optional<Dims> known = graph::known_dims(indices.value());
  if (!known || known->size() != 1) return {};
  const std::optional<std::int64_t> index = known->front().constant();
  if (!index || *index < -INGOT_MAX_EXTENT || *index > INGOT_MAX_EXTENT) return {};
  Dim position = *index < 0 ? extent + *index : Dim(*index);
  indices.builder().require({graph::at_most(*index < 0 ? -*index : *index + 1, extent)},
                            "index %d is out of range for an axis of size %d", {*index, extent});
  return position;
}

Outputs gather(Node& node) {
  const Expr data = node.moved_input(0);
  const Expr indices = index_input(node);
  const int axis = node.axis(data.rank(), 0);
  const std::optional<Dim> position = known_position(indices, data.extent(axis));
  if (!position) return data.take(axis, indices);
  return data.slice(axis, *position, 1)
      .reshape(joined(joined(data.extents(0, axis), indices.shape()),
                      data.extents(axis + 1, data.rank())));
}

/// The elements of the data that a Gather reads or a Scatter writes.
struct Addressing {
  Axes axes;
  Values indices;
  Dims shape;
};

Addressing address_elements(Node& node, Expr data) {
  const int rank = data.rank();
  const Expr indices = index_input(node, rank, rank);
  Axes axes = axis_range(0, rank);
  axes[node.axis(rank, 0)] = graph::kIndexed;
  return {axes, {indices.value()}, indices.shape()};
}

/// Each row of the indices is the coordinates of a slice of the data.
Addressing address_slices(Node& node, Expr data, std::int64_t batch_dims) {
  Expr indices = index_input(node, 1);
  const int last = indices.rank() - 1;
  const std::int64_t depth = fixed_extent(indices.extent(last), "the indices' last extent");
  if (batch_dims < 0 || batch_dims > last || batch_dims + depth > data.rank()) {
    fail(Code::kInvalidArgument,
         "indices of shape {} with {} batch axes do not fit data of shape {}",
         graph::to_string(indices.shape()), batch_dims, graph::to_string(data.shape()));
  }
  const auto batch = static_cast<int>(batch_dims);
  indices = indices.expect_shape(joined(data.extents(0, batch), indices.extents(batch, last + 1)));

  Addressing addressing{.axes = axis_range(0, batch)};
  addressing.shape =
      joined(indices.extents(0, last), data.extents(batch + static_cast<int>(depth), data.rank()));
  const auto rank = static_cast<int>(addressing.shape.size());
  for (int i = 0; i < depth; ++i) {
    addressing.axes.push_back(graph::kIndexed);
    const Expr coordinate = indices.slice(last, i, 1).squeeze({last});
    addressing.indices.push_back(coordinate.placed_at(0, rank).value());
  }
  addressing.axes = joined(addressing.axes, axis_range(last, rank));
  return addressing;
}

Expr gather_at(Node& node, const Addressing& at) {
  return node.wrap(
      node.builder().gather(node.moved_input(0).value(), at.axes, at.indices, at.shape));
}

Fn combiner(std::string_view reduction, DType dtype) {
  if (dtype == DType::kBool) return reduction == "add" || reduction == "max" ? Fn::kOr : Fn::kAnd;
  if (reduction == "add") return Fn::kAdd;
  if (reduction == "mul") return Fn::kMul;
  return reduction == "max" ? Fn::kMax : Fn::kMin;
}

/// Adds updates to a tensor, where the node's indices say.
using AddUp = std::function<Expr(Expr into, Expr updates)>;

/// Rounded down. The high and low halves are summed apart, so that nothing overflows.
Expr mean_of_integers(Expr data, Expr updates, Expr count, const AddUp& add_up) {
  constexpr std::int64_t kHalf = std::int64_t{1} << 32;
  const DType wide = is_unsigned_integer(data.dtype()) ? DType::kUInt64 : DType::kInt64;
  const auto high = [&](Expr x) { return Expr::binary(Fn::kShiftRight, x.cast(wide), 32); };
  const auto low = [&](Expr x) { return x.cast(wide) & (kHalf - 1); };
  const Expr divisor = count.cast(wide);
  const Expr highs = add_up(high(data), high(updates));
  const Expr carry = (highs % divisor + divisor) % divisor;
  const Expr rest = carry * kHalf + add_up(low(data), low(updates));
  return (highs - carry) / divisor * kHalf + rest / divisor;
}

Datum scatter_at(Node& node, const Alike& operands, const Addressing& at) {
  const auto scatter = [&](Expr into, Expr values, std::optional<Fn> combine) {
    return node.wrap(
        node.builder().scatter(into.value(), {at.axes, combine}, values.value(), at.indices));
  };
  const Expr data = operands.tensors[0];
  const Expr updates = operands.tensors[1].expect_shape(at.shape);
  const auto reduction = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (reduction == "none") return operands.with_meaning(scatter(data, updates, {}));
  if (operands.meaning != nullptr) {
    fail(Code::kInvalidArgument, "{} cannot be reduced", operands.meaning->describe());
  }
  if (reduction != "mean") return scatter(data, updates, combiner(reduction, data.dtype()));

  if (data.dtype() == DType::kBool) fail(Code::kInvalidArgument, "bool has no mean");
  const AddUp add_up = [&](Expr into, Expr values) { return scatter(into, values, Fn::kAdd); };
  const Expr one = node.scalar(DType::kInt64, 1);
  const Expr count = add_up(one.broadcast(data.shape()), one.broadcast(at.shape));
  if (!is_float(data.dtype())) {
    return mean_of_integers(data, updates, count, add_up).cast(data.dtype());
  }
  // In float64, since the sum may overflow where the mean does not.
  const Expr sum = add_up(data.cast(DType::kFloat64), updates.cast(DType::kFloat64));
  return (sum / count.cast(sum.dtype())).cast(data.dtype());
}

Outputs gather_elements(Node& node) {
  return gather_at(node, address_elements(node, node.moved_input(0)));
}

Outputs scatter_elements(Node& node) {
  const Alike operands = alike_inputs(node, {0, 2});
  return scatter_at(node, operands, address_elements(node, operands.tensors[0]));
}

Outputs gather_nd(Node& node) {
  return gather_at(node, address_slices(node, node.moved_input(0), node.integer("batch_dims", 0)));
}

Outputs scatter_nd(Node& node) {
  const Alike operands = alike_inputs(node, {0, 2});
  return scatter_at(node, operands, address_slices(node, operands.tensors[0], 0));
}

Outputs one_hot(Node& node) {
  Expr indices = node.input(0).cast(DType::kInt64);
  const Dim depth = node.read_extent(node.input(1));
  const Expr values = node.moved_input(2).expect_shape({2});
  const int axis = node.axis(indices.rank() + 1, -1);
  if (node.opset() >= 11) indices = select(indices < 0, indices + depth, indices);
  Dims shape = indices.shape();
  shape.insert(shape.begin() + axis, 1);
  const Expr hot =
      equal(indices.reshape(shape), node.iota(depth).placed_at(axis, indices.rank() + 1));
  return select(hot, values.slice(0, 1, 1), values.slice(0, 0, 1));
}

Outputs trilu(Node& node) {
  const Expr x = node.ranked_input(0, 2);
  const std::optional<Expr> given = node.optional_input(1);
  const Expr diagonal = x.positions(x.rank() - 1) - x.positions(x.rank() - 2);
  const Expr k = given ? given->scalar() : diagonal.like(0);
  return select(node.flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

Outputs non_zero(Node& node) {
  const Expr x = node.input(0);
  const Expr flat = positions_where(x.cast(DType::kBool).flatten());
  Expr rest = flat.placed_at(1, 2);
  if (x.rank() == 0) return rest.slice(0, 0, 0);
  std::vector<Expr> rows;
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    const Dim extent = max(x.extent(axis), 1);
    rows.insert(rows.begin(), rest % extent);
    rest = rest / extent;
  }
  return concat(joined({rest}, rows), 0);
}

Outputs compress(Node& node) {
  const Expr x = node.moved_input(0);
  const Expr kept = positions_where(node.ranked_input(1, 1, 1).cast(DType::kBool));
  const auto* axis = node.find<std::int64_t>("axis");
  return axis != nullptr ? x.take(checked_axis(*axis, x.rank()), kept) : x.flatten().take(0, kept);
}

constexpr std::string_view kScatteredNan =
    "`max` and `min` give NaN if any operand is NaN, as in PyTorch.";

constexpr auto kOperators = std::to_array<Operator>({
    {"Compress", compress},
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"NonZero", non_zero, "Strings are not supported."},
    {"OneHot", one_hot},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements, kScatteredNan},
    {"ScatterND", scatter_nd, kScatteredNan},
    {"Trilu", trilu, "Strings are not supported."},
});

}  // namespace

Operators indexing_operators() { return kOperators; }

}  // namespace ingot::onnx
