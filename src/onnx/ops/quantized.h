// What the quantised operators share. A scale or a zero point must broadcast to its tensor.
#pragma once

#include <optional>

#include "onnx/narrow.h"

namespace ingot::onnx {

using ZeroPoint = std::optional<Expr>;

/// An input that must hold int8 or uint8.
Expr byte_input(Node& node, int index, int min_rank = 0, int max_rank = INGOT_MAX_RANK);
/// The optional input that is the zero point of `x`, and so must have its dtype.
ZeroPoint zero_point_input(Node& node, int index, Expr x);
/// The same, required to have one element.
ZeroPoint scalar_zero_point_input(Node& node, int index, Expr x);

/// A scalar, or a vector with an element for each position on `axis`, shaped to broadcast there.
Expr per_position(Expr parameter, const Dims& shape, int axis);
/// A tensor with an element for each `block` positions on `axis`, repeated to `shape`.
Expr per_block(Expr parameter, const Dims& shape, int axis, std::int64_t block);

/// `x - zero` exactly, in as narrow a dtype as is sure to hold it.
Expr centered(Expr x, const ZeroPoint& zero);
/// In float32, or in float64 if `scale` is.
Expr dequantize(Expr x, Expr scale, const ZeroPoint& zero);
/// The number of `type` that is nearest to `steps + zero`. For integers, `steps` is rounded first,
/// and NaN gives the least.
Typed quantize_steps(Expr steps, const ZeroPoint& zero, const ElementType& type,
                     bool saturate = true);

/// The outputs of DynamicQuantizeLinear.
struct DynamicQuantization {
  Expr codes;
  Expr scale;
  Expr zero;
};
DynamicQuantization quantize_dynamically(Expr x);

/// The exact int32 product of two 8-bit tensors. A zero point that is a vector has an element for
/// each row of `a`, or for each column of `b`.
Expr integer_matmul(Expr a, const ZeroPoint& a_zero, Expr b, const ZeroPoint& b_zero);
/// The exact int32 convolution of `x`, which has its channels on axis 1, with the node's attributes
/// and the weights among its inputs.
Expr integer_conv(Node& node, Expr x, const ZeroPoint& x_zero, int weights_index,
                  int weights_zero_index);
/// QLinearConv of `x`, which stands for the first input and has its channels on axis 1.
Expr quantized_conv(Node& node, Expr x);

/// Takes the last axis as a stream of numbers of `from` bits, least significant bit first, and cuts
/// it into `count` numbers of `to` bits. The stream is filled up with zeros, but must not be short
/// by a whole number. The result has the narrowest unsigned dtype that holds both widths.
Expr regroup_bits(Expr x, int from, int to, const Dim& count);

}  // namespace ingot::onnx
