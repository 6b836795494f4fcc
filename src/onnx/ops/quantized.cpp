#include "onnx/ops/quantized.h"

#include <numeric>

#include "core/fail.h"
#include "graph/scalar.h"
#include "onnx/ops/window.h"

namespace ingot::onnx {
namespace {

bool is_always(const ZeroPoint& zero, double value) {
  return zero ? graph::known_splat(zero->value()) == value : value == 0;
}

/// `x - zero`, if that is known to fit the width of `x`.
std::optional<Expr> centered_in_place(Expr x, const ZeroPoint& zero) {
  if (is_always(zero, 0)) return x;
  if (x.dtype() == DType::kUInt8 && is_always(zero, 128)) return (x ^ 128).cast(DType::kInt8);
  if (x.dtype() == DType::kInt8 && is_always(zero, -128)) return x.cast(DType::kUInt8) ^ 128;
  return {};
}

std::pair<double, double> range_of(const ElementType& type) {
  if (type.narrow == nullptr) {
    return {graph::identity_of(Fn::kMax, type.dtype).to_double(),
            graph::identity_of(Fn::kMin, type.dtype).to_double()};
  }
  const int least = type.narrow->kind == NarrowType::Kind::kSigned ? -type.narrow->top_bit() : 0;
  return {least, least + type.narrow->mask()};
}

/// NaN becomes `least`.
Expr saturated(Expr x, Expr least, Expr most) {
  x = select(x > least, x, least);
  return select(x < most, x, most);
}

/// Integers whose low 16 bits are the codes. One addition both rounds and converts.
Expr short_codes(Expr steps, const ZeroPoint& zero, const ElementType& type) {
  const bool wide = steps.dtype() == DType::kFloat64;
  const double rounder = wide ? 0x1.8p52 : 0x1.8p23;  // The floats around it are the whole numbers.
  const DType whole = wide ? DType::kInt64 : DType::kInt32;
  const auto [least, most] = range_of(type);
  const Expr offset = zero ? zero->cast(steps.dtype()) : steps.like(0);
  const auto spread = [&](Expr x) { return x.broadcast(steps.shape()); };
  const Expr biased = saturated(steps, spread(-offset + least), spread(-offset + most)) + rounder;
  const Expr bits(steps.builder(), steps.builder().bit_cast(biased.value(), whole));
  return bits + spread(offset.cast(whole));
}

DType unsigned_holding(int bits) {
  if (bits <= 8) return DType::kUInt8;
  return bits <= 32 ? DType::kUInt32 : DType::kUInt64;
}

}  // namespace

Expr byte_input(Node& node, int index, int min_rank, int max_rank) {
  const Expr x = node.ranked_input(index, min_rank, max_rank);
  if (x.dtype() != DType::kInt8 && x.dtype() != DType::kUInt8) {
    fail(Code::kInvalidArgument, "input {} must be int8 or uint8, but is {}", index,
         name_of(x.dtype()));
  }
  return x;
}

ZeroPoint zero_point_input(Node& node, int index, Expr x) {
  const ZeroPoint zero = node.optional_input(index);
  if (zero && zero->dtype() != x.dtype()) {
    fail(Code::kInvalidArgument, "input {} is a zero point for {}, but is {}", index,
         name_of(x.dtype()), name_of(zero->dtype()));
  }
  return zero;
}

ZeroPoint scalar_zero_point_input(Node& node, int index, Expr x) {
  const ZeroPoint zero = zero_point_input(node, index, x);
  return zero ? ZeroPoint(zero->scalar()) : std::nullopt;
}

Expr per_position(Expr parameter, const Dims& shape, int axis) {
  if (parameter.size() == 1) return parameter.scalar();
  return parameter.expect_shape({shape.at(axis)}).placed_at(axis, static_cast<int>(shape.size()));
}

Expr per_block(Expr parameter, const Dims& shape, int axis, std::int64_t block) {
  block = std::min<std::int64_t>(block, INGOT_MAX_EXTENT);
  Dims blocks = shape;
  blocks[axis] = ceil_div(shape[axis], block);
  parameter = parameter.expect_shape(blocks);
  if (blocks[axis] == 1) return parameter;
  return parameter.repeat(axis, min(shape[axis], block)).slice(axis, 0, shape[axis]);
}

Expr centered(Expr x, const ZeroPoint& zero) {
  if (!zero) return x;
  DType dtype = x.dtype();
  if (is_integer(dtype)) dtype = size_of(dtype) == 1 ? DType::kInt16 : DType::kInt32;
  // Made even if it is not used, for the check of its shape.
  const Expr offset = zero->cast(dtype).broadcast(x.shape());
  const std::optional<Expr> narrow = centered_in_place(x, zero);
  return narrow ? *narrow : x.cast(dtype) - offset;
}

Expr dequantize(Expr x, Expr scale, const ZeroPoint& zero) {
  const Expr wide = scale.widened();
  return centered(x, zero).cast(wide.dtype()) * wide.broadcast(x.shape());
}

Typed quantize_steps(Expr steps, const ZeroPoint& zero, const ElementType& type, bool saturate) {
  Expr y = steps.widened();
  if (type.is_integer() && size_of(type.dtype) <= 2 && is_float(y.dtype())) {
    return convert(short_codes(y, zero, type), type);
  }
  if (type.is_integer()) y = y.apply(Fn::kRound);
  if (!is_always(zero, 0)) y = y + zero->cast(y.dtype()).broadcast(y.shape());
  if (type.is_integer()) {
    const auto [least, most] = range_of(type);
    y = saturated(y, y.like(least), y.like(most));
  }
  return convert(y, type, {.saturate = saturate});
}

DynamicQuantization quantize_dynamically(Expr x) {
  const Axes all = axis_range(0, x.rank());
  const Expr low = min(x.reduce(Fn::kMin, all).scalar(), 0);
  const Expr high = max(x.reduce(Fn::kMax, all).scalar(), 0);
  const Expr scale = select(equal(low, high), 1, (high - low) / 255);
  const Expr zero = clamp(-low / scale, 0, 255).apply(Fn::kRound).cast(DType::kUInt8);
  return {quantize_steps(x / scale, zero, {DType::kUInt8}).stored, scale, zero};
}

Expr integer_matmul(Expr a, const ZeroPoint& a_zero, Expr b, const ZeroPoint& b_zero) {
  ZeroPoint by_row = a_zero;
  if (a_zero && a_zero->rank() == 1) {
    by_row = a.rank() == 1 ? a_zero->scalar() : per_position(*a_zero, a.shape(), a.rank() - 2);
  }
  // Each use gets a copy of its own, which then fuses into it.
  const auto left = [&] { return centered(a, by_row).cast(DType::kInt32); };
  if (b.rank() != 2 || centered_in_place(b, b_zero) || b_zero->rank() > 1) {
    return matmul(left(), centered(b, b_zero).cast(DType::kInt32));
  }
  // Weights stay 8 bits wide if their zero point is taken off the sums instead.
  const Expr offset = b_zero->cast(DType::kInt32).broadcast({b.extent(1)});
  const Expr excess = left().sum({a.rank() - 1}) * offset;
  return matmul(left(), b.cast(DType::kInt32)) - excess;
}

Expr integer_conv(Node& node, Expr x, const ZeroPoint& x_zero, int weights_index,
                  int weights_zero_index) {
  const Expr weights = byte_input(node, weights_index, x.rank(), x.rank());
  ZeroPoint zero = zero_point_input(node, weights_zero_index, weights);
  if (zero) zero = per_position(*zero, weights.shape(), 0);

  Integers kernel;
  for (const Dim& extent : weights.extents(2, x.rank())) {
    kernel.push_back(fixed_extent(extent, "an extent of the weights"));
  }
  const auto* declared = node.find<Integers>("kernel_shape");
  if (declared != nullptr && *declared != kernel) {
    fail(Code::kInvalidArgument, "'kernel_shape' is [{}], but the weights' shape is {}",
         fmt::join(*declared, ", "), graph::to_string(weights.shape()));
  }
  const std::int64_t groups = node.integer("group", 1);
  if (groups < 1 || groups > kMaxWindowAttribute || weights.size() == 0) {
    fail(Code::kInvalidArgument, "weights of shape {} cannot be split into {} groups",
         graph::to_string(weights.shape()), groups);
  }
  const Sliding sliding = slide(node, x, kernel, false);
  return node.wrap(node.builder().conv(centered(x, x_zero).cast(DType::kInt32).value(),
                                       centered(weights, zero).cast(DType::kInt32).value(),
                                       {sliding.window, groups}, sliding.spatial));
}

Expr quantized_conv(Node& node, Expr x) {
  Expr sums = integer_conv(node, x, scalar_zero_point_input(node, 2, x), 3, 5);
  if (const auto bias = node.optional_input(8)) {
    sums = sums + bias->expect_shape({sums.extent(1)}).placed_at(1, sums.rank());
  }
  const Expr factor = node.float_input(1).scalar() *
                      per_position(node.float_input(4), sums.shape(), 1) /
                      node.float_input(6).scalar();
  const Expr zero = byte_input(node, 7).scalar();
  // As ONNX's reference does: in float64, and with the zero point added before rounding.
  const Expr steps = sums.cast(DType::kFloat64) * factor.cast(DType::kFloat64);
  return quantize_steps(steps + zero.cast(DType::kFloat64), {}, {zero.dtype()}).stored;
}

Expr regroup_bits(Expr x, int from, int to, const Dim& count) {
  const DType dtype = unsigned_holding(std::max(from, to));
  const int last = x.rank() - 1;
  // The pattern repeats after so many inputs and outputs.
  const int inputs = std::lcm(from, to) / from;
  const int outputs = std::lcm(from, to) / to;
  const auto shifts = [&](int direction) {
    Tensor counts(dtype, {outputs, inputs});
    for (int i = 0; i < outputs * inputs; ++i) {
      const int distance = direction * (i % inputs * from - i / inputs * to);
      graph::store(counts, i, graph::Scalar::from_integer(dtype, std::clamp(distance, 0, 64)));
    }
    return Expr(x.builder(), x.builder().constant(counts));
  };
  const Dims rows = x.extents(0, last);
  const Dim periods = ceil_div(x.extent(last), inputs);
  x = x.pad(last, 0, x.builder().checked_extent(periods * inputs - x.extent(last)), 0);
  Expr parts = x.reshape(joined(rows, {periods, 1, inputs})).cast(dtype);
  if (inputs > 1) parts = Expr::binary(Fn::kShiftLeft, parts, shifts(1));
  if (outputs > 1) parts = Expr::binary(Fn::kShiftRight, parts, shifts(-1));
  const Expr mask = Expr::binary(Fn::kShiftLeft, parts.like(1), to) - 1;
  return (parts.sum({last + 2}) & mask)
      .reshape(joined(rows, {periods * outputs}))
      .slice(last, 0, count);
}

}  // namespace ingot::onnx
