// Arithmetic, logic and comparisons.
#include <array>
#include <limits>

#include "core/fail.h"
#include "onnx/narrow.h"
#include "onnx/ops/alike.h"
#include "onnx/registry.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Fn fn>
Outputs unary(Node& node) {
  return node.input(0).apply(fn);
}

template <Fn fn>
Outputs binary(Node& node) {
  return Expr::binary(fn, node.input(0), node.input(1));
}

template <Fn fn>
Outputs swapped(Node& node) {
  return Expr::binary(fn, node.input(1), node.input(0));
}

template <Fn fn>
Outputs variadic(Node& node) {
  Expr result = node.input(0);
  for (const Expr& x : node.inputs(1)) result = Expr::binary(fn, result, x);
  return result;
}

Outputs mean(Node& node) {
  const Expr first = node.float_input(0);
  // A sum of 16-bit floats may overflow where their mean does not.
  Expr sum = first.widened();
  for (const Expr& x : node.inputs(1)) sum = sum + x.widened();
  return (sum / node.input_count()).cast(first.dtype());
}

Outputs error_function(Node& node) {
  const Expr x = node.input(0);
  if (!is_integer(x.dtype()) || node.opset() >= 13) return x.apply(Fn::kErf);
  return x.cast(DType::kFloat64).apply(Fn::kErf).cast(x.dtype());
}

Outputs reciprocal(Node& node) { return 1 / node.float_input(0); }

Outputs sign(Node& node) {
  const Expr x = node.input(0);
  return select(x > 0, 1, select(x < 0, -1, x));
}

Outputs power(Node& node) {
  const Expr base = node.input(0);
  const Expr exponent = node.input(1);
  if (base.dtype() == exponent.dtype()) return pow(base, exponent);
  DType common = base.widened().dtype();
  if (!is_float(common)) common = is_float(exponent.dtype()) ? DType::kFloat64 : DType::kInt64;
  return pow(base.cast(common), exponent.cast(common)).cast(base.dtype());
}

Outputs mod(Node& node) {
  const Expr divisor = node.input(1);
  const Expr remainder = node.input(0) % divisor;
  if (node.flag("fmod") || is_unsigned_integer(remainder.dtype())) return remainder;
  // The result takes the divisor's sign, even where it is zero.
  const Expr negative = divisor < 0;
  const Expr zero = select(negative, divisor.like(-0.0), 0);
  return select(equal(remainder, 0), zero,
                select((remainder < 0) ^ negative, remainder + divisor, remainder));
}

Outputs bit_shift(Node& node) {
  node.required<std::string>("direction");
  const bool left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return Expr::binary(left ? Fn::kShiftLeft : Fn::kShiftRight, node.input(0), node.input(1));
}

/// The first input, which may be of a narrow float type.
Expr any_float_input(Node& node) {
  const Typed x = typed_input(node, 0);
  return x.type.narrow != nullptr && !x.type.is_integer() ? x.values() : node.float_input(0);
}

Outputs test_nan(Node& node) { return is_nan(any_float_input(node)); }

Outputs test_infinity(Node& node) {
  const Expr x = any_float_input(node);
  Expr found = node.scalar(DType::kBool, 0).broadcast(x.shape());
  if (node.flag("detect_positive", true)) found = found | equal(x, kInfinity);
  if (node.flag("detect_negative", true)) found = found | equal(x, -kInfinity);
  return found;
}

Outputs test_equal(Node& node) {
  if (node.datum(0).as<Vocabulary>() == nullptr) return binary<Fn::kEqual>(node);
  const Alike strings = alike_inputs(node, {0, 1});
  return equal(strings.tensors[0], strings.tensors[1]);
}

Outputs where(Node& node) {
  const Alike choices = alike_inputs(node, {1, 2});
  return choices.with_meaning(select(node.input(0), choices.tensors[0], choices.tensors[1]));
}

double largest_finite(DType dtype) {
  if (dtype == DType::kFloat16) return 0x1.ffcp15;
  if (dtype == DType::kBFloat16) return 0x1.fep127;
  if (dtype == DType::kFloat32) return std::numeric_limits<float>::max();
  return std::numeric_limits<double>::max();
}

Outputs clip(Node& node) {
  Expr x = node.input(0);
  const auto limit = [&](Fn fn, std::string_view name, int index, double direction) {
    if (node.opset() < 11) {
      if (const auto* bound = node.find<float>(name)) return Expr::binary(fn, x, *bound);
    } else if (const auto bound = node.optional_input(index)) {
      return Expr::binary(fn, x, bound->scalar());
    }
    // A missing bound is the dtype's largest finite number, so infinities are still clipped.
    return is_float(x.dtype()) ? Expr::binary(fn, x, direction * largest_finite(x.dtype())) : x;
  };
  x = limit(Fn::kMax, "min", 1, -1);
  return limit(Fn::kMin, "max", 2, 1);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Abs", unary<Fn::kAbs>},
    {"Acos", unary<Fn::kAcos>},
    {"Acosh", unary<Fn::kAcosh>},
    {"Add", binary<Fn::kAdd>},
    {"And", binary<Fn::kAnd>},
    {"Asin", unary<Fn::kAsin>},
    {"Asinh", unary<Fn::kAsinh>},
    {"Atan", unary<Fn::kAtan>},
    {"Atanh", unary<Fn::kAtanh>},
    {"BitShift", bit_shift},
    {"BitwiseAnd", binary<Fn::kAnd>},
    {"BitwiseNot", unary<Fn::kNot>},
    {"BitwiseOr", binary<Fn::kOr>},
    {"BitwiseXor", binary<Fn::kXor>},
    {"Ceil", unary<Fn::kCeil>},
    {"Clip", clip},
    {"Cos", unary<Fn::kCos>},
    {"Cosh", unary<Fn::kCosh>},
    {"Div", binary<Fn::kDiv>},
    {"Equal", test_equal},
    {"Erf", error_function},
    {"Exp", unary<Fn::kExp>},
    {"Expm1", unary<Fn::kExpm1>},
    {"Floor", unary<Fn::kFloor>},
    {"Greater", swapped<Fn::kLess>},
    {"GreaterOrEqual", swapped<Fn::kLessEqual>},
    {"IsInf", test_infinity},
    {"IsNaN", test_nan},
    {"Less", binary<Fn::kLess>},
    {"LessOrEqual", binary<Fn::kLessEqual>},
    {"Log", unary<Fn::kLog>},
    {"Log1p", unary<Fn::kLog1p>},
    {"Max", variadic<Fn::kMax>},
    {"Mean", mean},
    {"Min", variadic<Fn::kMin>},
    {"Mod", mod},
    {"Mul", binary<Fn::kMul>},
    {"Neg", unary<Fn::kNeg>},
    {"Not", unary<Fn::kNot>},
    {"Or", binary<Fn::kOr>},
    {"Pow", power},
    {"Reciprocal", reciprocal},
    {"Round", unary<Fn::kRound>},
    {"Sigmoid", unary<Fn::kSigmoid>},
    {"Sign", sign},
    {"Sin", unary<Fn::kSin>},
    {"Sinh", unary<Fn::kSinh>},
    {"Sqrt", unary<Fn::kSqrt>},
    {"Sub", binary<Fn::kSub>},
    {"Sum", variadic<Fn::kAdd>},
    {"Tan", unary<Fn::kTan>},
    {"Tanh", unary<Fn::kTanh>},
    {"Where", where},
    {"Xor", binary<Fn::kXor>},
});

}  // namespace

Operators elementwise_operators() { return kOperators; }

}  // namespace ingot::onnx
