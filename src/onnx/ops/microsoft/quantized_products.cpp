// ONNX Runtime's products and tables with quantised weights.
#include <array>
#include <bit>

#include "core/fail.h"
#include "onnx/ops/microsoft/packed_attention.h"
#include "onnx/ops/pixels.h"
#include "onnx/ops/quantized.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// Integer sums times the scales of both operands, in float32.
Expr rescaled(Expr sums, Expr a_scale, Expr b_scale) {
  const auto spread = [](Expr scale) { return scale.size() == 1 ? scale.scalar() : scale; };
  const Expr factor = spread(a_scale).widened() * spread(b_scale).widened();
  return sums.cast(DType::kFloat32) * factor.broadcast(sums.shape());
}

Expr with_bias(Node& node, Expr y, int index) {
  const std::optional<Expr> bias = node.optional_input(index);
  return bias ? y + bias->widened().broadcast(y.shape()) : y;
}

Outputs mat_mul_integer_to_float(Node& node) {
  const Expr a = byte_input(node, 0, 1);
  const Expr b = byte_input(node, 1, 1);
  const Expr sums =
      integer_matmul(a, zero_point_input(node, 4, a), b, zero_point_input(node, 5, b));
  const Expr a_scale = node.float_input(2);
  return with_bias(node, rescaled(sums, a_scale, node.float_input(3)), 6).cast(a_scale.dtype());
}

Outputs dynamic_quantize_mat_mul(Node& node) {
  const auto [a, a_scale, a_zero] = quantize_dynamically(node.float_input(0, 1));
  const Expr b = byte_input(node, 1, 1);
  const Expr sums = integer_matmul(a, a_zero, b, zero_point_input(node, 3, b));
  return with_bias(node, rescaled(sums, a_scale, node.float_input(2)), 4);
}

Outputs q_gemm(Node& node) {
  Expr a = byte_input(node, 0, 2, 2);
  Expr b = byte_input(node, 3, 2, 2);
  if (node.flag("transA")) a = a.transpose({1, 0});
  if (node.flag("transB")) b = b.transpose({1, 0});
  Expr sums =
      integer_matmul(a, scalar_zero_point_input(node, 2, a), b, zero_point_input(node, 5, b));
  if (const auto c = node.optional_input(6)) sums = sums + c->broadcast(sums.shape());
  const Expr a_scale = node.float_input(1).scalar() * node.real("alpha", 1);
  const Expr b_scale = node.float_input(4);
  if (!node.optional_input(7)) return rescaled(sums, a_scale, b_scale);
  const Expr steps =
      rescaled(sums, a_scale * b_scale / node.float_input(7).scalar(), a_scale.like(1));
  const Expr zero = byte_input(node, 8).scalar();
  return quantize_steps(steps, zero, {zero.dtype()}).stored;
}

Outputs q_attention(Node& node) {
  const Expr x = byte_input(node, 0, 3, 3);
  const Expr weights = byte_input(node, 1, 2, 2);
  const Expr sums = integer_matmul(x, scalar_zero_point_input(node, 6, x), weights,
                                   zero_point_input(node, 7, weights));
  const Expr bias = node.float_input(2).expect_shape({weights.extent(1)});
  const Expr projected =
      rescaled(sums, node.float_input(3).scalar(), node.float_input(4)) + bias.widened();
  return packed_attention(node, projected.cast(bias.dtype()), {node.optional_input(5)},
                          node.optional_input(8));
}

Outputs q_linear_conv(Node& node) {
  const Expr x = byte_input(node, 0, 3);
  if (!node.flag("channels_last")) return quantized_conv(node, x);
  return channels_last(quantized_conv(node, channels_first(x)));
}

int read_bits(Node& node) {
  const std::int64_t bits = node.integer("bits", 4);
  if (bits < 2 || bits > 8) fail(Code::kInvalidArgument, "'bits' is {}, not 2 to 8", bits);
  if (8 % bits != 0) fail(Code::kUnsupported, "'bits' is {}, and Ingot takes 2, 4 and 8", bits);
  return static_cast<int>(bits);
}

std::int64_t checked_size(std::string_view name, std::int64_t size) {
  if (size < 1 || size > INGOT_MAX_EXTENT) {
    fail(Code::kInvalidArgument, "attribute '{}' cannot be {}", name, size);
  }
  return size;
}

/// `count` codes from each row of bytes, which must have just enough of them.
Expr unpacked(Expr bytes, int bits, const Dim& count) {
  if (bytes.dtype() != DType::kUInt8) {
    fail(Code::kInvalidArgument, "packed codes must be uint8, not {}", name_of(bytes.dtype()));
  }
  const Dims shape = joined(bytes.extents(0, bytes.rank() - 1), {ceil_div(count * bits, 8)});
  return regroup_bits(bytes.expect_shape(shape), 8, bits, count);
}

/// The weights of MatMulNBits as float32 [n, k]. Old files have flat scales and zero points.
Expr block_weights(Node& node, const Dim& n, const Dim& k, std::int64_t block, int bits) {
  const Dim blocks = ceil_div(k, block);
  const std::optional<Expr> groups = node.optional_input(4);
  // Without groups, a parameter broadcasts along its block.
  const auto spread = [&](Expr parameter) {
    if (!groups) return parameter.reshape({n, blocks, 1});
    return parameter.reshape({n, blocks}).take(1, groups->flatten().expect_shape({k}));
  };
  Expr codes = unpacked(node.input(1).reshape({n, blocks, block * bits / 8}), bits, block);
  if (groups) codes = codes.reshape({n, blocks * block}).slice(1, 0, k);
  const Expr scale = spread(node.float_input(2));

  Expr zero = codes.like(1 << (bits - 1));
  if (const auto given = node.optional_input(3); given && is_float(given->dtype())) {
    zero = spread(given->widened());
    codes = codes.cast(zero.dtype());
  } else if (given) {
    zero = spread(unpacked(given->reshape({n, ceil_div(blocks * bits, 8)}), bits, blocks));
  }
  const Expr weights = dequantize(codes, scale, zero);
  return groups ? weights : weights.reshape({n, blocks * block}).slice(1, 0, k);
}

Outputs mat_mul_n_bits(Node& node) {
  const Expr a = node.float_input(0, 1);
  const Dim k = checked_size("K", node.required<std::int64_t>("K"));
  const Dim n = checked_size("N", node.required<std::int64_t>("N"));
  const std::int64_t block = checked_size("block_size", node.required<std::int64_t>("block_size"));
  if (block < 16 || !std::has_single_bit(static_cast<std::uint64_t>(block))) {
    fail(Code::kInvalidArgument, "'block_size' is {}, but must be a power of 2 from 16", block);
  }
  const int bits = read_bits(node);
  node.ignore("accuracy_level");  // It only permits less than float32.
  if (node.integer("weight_prepacked", 0) != 0) {
    fail(Code::kUnsupported, "weights that are packed for a GPU are not supported");
  }
  const Dims rows = a.extents(0, a.rank() - 1);
  const Expr wide = a.expect_shape(joined(rows, {k})).widened();
  Expr y = wide.like(0).broadcast(joined(rows, {n}));
  if (node.input(1).size() == 0) {
    // The projection is left out, and its parameters mean nothing.
    for (const int unused : {2, 3, 4}) node.datum(unused);
  } else {
    y = matmul(wide, block_weights(node, n, k, block, bits).transpose({1, 0}));
  }
  return with_bias(node, y, 5).cast(a.dtype());
}

/// Only what is gathered gets dequantised, so the table stays as small as it is.
Outputs gather_block_quantized(Node& node) {
  const Typed data = typed_input(node, 0);
  const int rank = data.stored.rank();
  const int axis = checked_axis(node.integer("gather_axis", 0), rank);
  const int blocked = checked_axis(node.integer("quantize_axis", 1), rank);
  const bool is_packed = data.type == ElementType{DType::kUInt8};
  if (is_packed ? axis != 0 || blocked != rank - 1 || rank < 2 : data.type.narrow == nullptr) {
    fail(Code::kInvalidArgument,
         "the data must be of a narrow type, or else uint8 that is gathered along its first axis "
         "and quantised along its last");
  }
  const int bits = is_packed ? read_bits(node) : 8;
  node.ignore("bits");  // A narrow type has its own.
  Dims shape = data.stored.shape();
  shape.back() = shape.back() * (8 / bits);
  const std::int64_t given_block = node.integer("block_size", 128);
  const std::int64_t block = given_block == 0 && !data.type.is_integer()
                                 ? INGOT_MAX_EXTENT
                                 : checked_size("block_size", given_block);
  Dims blocks = shape;
  blocks[blocked] = ceil_div(shape[blocked], block);

  const Expr indices = node.input(1);
  if (!is_integer(indices.dtype())) {
    fail(Code::kInvalidArgument, "indices must be integers, but are {}", name_of(indices.dtype()));
  }
  const Expr wide = indices.cast(DType::kInt64);
  const Expr position = select(wide < 0, wide + shape[axis], wide);
  const Expr inside = (position >= 0) & (position < shape[axis]);
  const Expr rows = select(inside, position, 0);

  Expr codes = Typed{data.stored.take(axis, rows), data.type}.values();
  if (is_packed) codes = unpacked(codes, bits, shape.back());
  // `gathered` has an element for each block.
  const auto spread = [&](Expr gathered) {
    if (blocked == axis) return gathered;
    const int place = blocked < axis ? blocked : blocked + rows.rank() - 1;
    return per_block(gathered, codes.shape(), place, block);
  };
  const Expr block_rows = blocked == axis ? rows / block : rows;
  const Expr scale = node.float_input(2, rank);

  ZeroPoint zero;
  if (const auto given = optional_typed_input(node, 3)) {
    if (given->type != data.type || !data.type.is_integer()) {
      fail(Code::kInvalidArgument, "{} data cannot have {} zero points", data.type.name(),
           given->type.name());
    }
    Dims stored = blocks;
    stored.back() = ceil_div(blocks.back() * bits, 8);
    const Expr each = given->stored.expect_shape(stored).take(axis, block_rows);
    zero =
        spread(is_packed ? unpacked(each, bits, blocks.back()) : Typed{each, data.type}.values());
  } else if (is_packed) {
    zero = codes.like(1 << (bits - 1));
  }
  const Expr y = dequantize(codes, spread(scale.broadcast(blocks).take(axis, block_rows)), zero);
  return select(inside.placed_at(axis, y.rank()), y, 0).cast(scale.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DynamicQuantizeMatMul", dynamic_quantize_mat_mul},
    {"GatherBlockQuantized", gather_block_quantized,
     "An index out of range gives zeros, as in ONNX Runtime."},
    {"MatMulIntegerToFloat", mat_mul_integer_to_float},
    {"MatMulNBits", mat_mul_n_bits,
     "`weight_prepacked` and widths other than 2, 4 and 8 bits are refused."},
    {"QAttention", q_attention, "`past_present_share_buffer` is not supported."},
    {"QGemm", q_gemm},
    {"QLinearConv", q_linear_conv},
});

}  // namespace

Operators microsoft_quantized_products_operators() { return kOperators; }

}  // namespace ingot::onnx
