#include "graph/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/fail.h"
#include "core/narrow_float.h"

namespace ingot::graph {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

int bits_of(DType dtype) { return static_cast<int>(size_of(dtype)) * 8; }

std::int64_t truncate(DType dtype, double value) {
  if (dtype == DType::kUInt64 && value >= 0x1p63 && value < 0x1p64) {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(value));
  }
  const double limit = size_of(dtype) == 8 || dtype == DType::kUInt32 ? 0x1p63 : 0x1p31;
  return static_cast<std::int64_t>(std::abs(value) < limit ? value : -limit);
}

Scalar from_bits(DType dtype, std::uint64_t bits) {
  if (dtype == DType::kFloat64) return {dtype, std::bit_cast<double>(bits)};
  if (dtype == DType::kFloat32) {
    return {dtype, std::bit_cast<float>(static_cast<std::uint32_t>(bits))};
  }
  if (is_float(dtype)) return {dtype, NarrowFloat(dtype).decode(static_cast<std::uint16_t>(bits))};
  return Scalar::from_integer(dtype, static_cast<std::int64_t>(bits));
}

double evaluate_real(Fn fn, double x, double y) {
  // clang-format off
  switch (fn) {
    case Fn::kNeg: return -x;
    case Fn::kAbs: return std::abs(x);
    case Fn::kFloor: return std::floor(x);
    case Fn::kCeil: return std::ceil(x);
    case Fn::kRound: return std::nearbyint(x);
    case Fn::kSqrt: return std::sqrt(x);
    case Fn::kExp: return std::exp(x);
    case Fn::kExpm1: return std::expm1(x);
    case Fn::kLog: return std::log(x);
    case Fn::kLog1p: return std::log1p(x);
    case Fn::kSigmoid: return 1 / (1 + std::exp(-x));
    case Fn::kErf: return std::erf(x);
    case Fn::kSin: return std::sin(x);
    case Fn::kCos: return std::cos(x);
    case Fn::kTan: return std::tan(x);
    case Fn::kAsin: return std::asin(x);
    case Fn::kAcos: return std::acos(x);
    case Fn::kAtan: return std::atan(x);
    case Fn::kSinh: return std::sinh(x);
    case Fn::kCosh: return std::cosh(x);
    case Fn::kTanh: return std::tanh(x);
    case Fn::kAsinh: return std::asinh(x);
    case Fn::kAcosh: return std::acosh(x);
    case Fn::kAtanh: return std::atanh(x);
    case Fn::kAdd: return x + y;
    case Fn::kSub: return x - y;
    case Fn::kMul: return x * y;
    case Fn::kDiv: return x / y;
    case Fn::kRem: return std::fmod(x, y);
    case Fn::kPow: return std::pow(x, y);
    case Fn::kMin: return std::isnan(y) ? y : std::min(x, y);
    case Fn::kMax: return std::isnan(y) ? y : std::max(x, y);
    case Fn::kEqual: return x == y ? 1 : 0;
    case Fn::kLess: return x < y ? 1 : 0;
    case Fn::kLessEqual: return x <= y ? 1 : 0;
    default: fail(Code::kInternal, "{} is not a function of floats", name_of(fn));
  }
  // clang-format on
}

std::uint64_t power(std::uint64_t base, std::uint64_t exponent) {
  std::uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

std::uint64_t evaluate_integer(Fn fn, DType dtype, std::int64_t x, std::int64_t y) {
  const auto a = static_cast<std::uint64_t>(x);
  const auto b = static_cast<std::uint64_t>(y);
  const bool is_signed = is_signed_integer(dtype);
  const bool less = is_signed ? x < y : a < b;
  const bool shifts_out = b >= static_cast<std::uint64_t>(bits_of(dtype));
  switch (fn) {
    case Fn::kDiv:
      if (!is_signed) return a / b;
      return y == -1 ? -a : x / y;
    case Fn::kRem:
      if (!is_signed) return a % b;
      return y == -1 ? 0 : x % y;
    case Fn::kPow:
      return is_signed && y < 0 && x != 1 && x != -1 ? 0 : power(a, b);
    case Fn::kShiftRight:
      if (is_signed) return x >> (shifts_out ? 63 : b);
      return shifts_out ? 0 : a >> b;
      // clang-format off
    case Fn::kShiftLeft: return shifts_out ? 0 : a << b;
    case Fn::kNeg: return -a;
    case Fn::kAbs: return is_signed && x < 0 ? -a : a;
    case Fn::kNot: return dtype == DType::kBool ? a ^ 1 : ~a;
    case Fn::kAdd: return a + b;
    case Fn::kSub: return a - b;
    case Fn::kMul: return a * b;
    case Fn::kMin: return less ? a : b;
    case Fn::kMax: return less ? b : a;
    case Fn::kAnd: return a & b;
    case Fn::kOr: return a | b;
    case Fn::kXor: return a ^ b;
    case Fn::kEqual: return a == b ? 1 : 0;
    case Fn::kLess: return less ? 1 : 0;
    case Fn::kLessEqual: return less || a == b ? 1 : 0;
    default: fail(Code::kInternal, "{} is not a function of integers", name_of(fn));
      // clang-format on
  }
}

}  // namespace

Scalar Scalar::from_real(DType dtype, double value) {
  if (dtype == DType::kBool) return from_integer(dtype, value != 0 ? 1 : 0);
  if (is_integer(dtype)) return from_integer(dtype, truncate(dtype, value));
  if (dtype != DType::kFloat64) value = static_cast<float>(value);
  if (size_of(dtype) == 2) value = NarrowFloat(dtype).decode(NarrowFloat(dtype).encode(value));
  return {.dtype = dtype, .real = value};
}

Scalar Scalar::from_integer(DType dtype, std::int64_t value) {
  if (dtype == DType::kFloat64) return from_real(dtype, static_cast<double>(value));
  if (is_float(dtype)) return from_real(dtype, static_cast<float>(value));
  if (dtype == DType::kBool) return {.dtype = dtype, .integer = value != 0 ? 1 : 0};
  const int spare = 64 - bits_of(dtype);
  const std::uint64_t top = static_cast<std::uint64_t>(value) << spare;
  return {.dtype = dtype,
          .integer = is_signed_integer(dtype) ? static_cast<std::int64_t>(top) >> spare
                                              : static_cast<std::int64_t>(top >> spare)};
}

double Scalar::to_double() const {
  if (is_float(dtype)) return real;
  return dtype == DType::kUInt64 ? static_cast<double>(static_cast<std::uint64_t>(integer))
                                 : static_cast<double>(integer);
}

Scalar Scalar::cast(DType to) const {
  const bool above_int64 = dtype == DType::kUInt64 && integer < 0;
  if (is_float(dtype) || (above_int64 && is_float(to))) return from_real(to, to_double());
  return from_integer(to, integer);
}

std::uint64_t Scalar::bits() const {
  if (dtype == DType::kFloat64) return std::bit_cast<std::uint64_t>(real);
  if (dtype == DType::kFloat32) return std::bit_cast<std::uint32_t>(static_cast<float>(real));
  if (is_float(dtype)) return NarrowFloat(dtype).encode(real);
  return static_cast<std::uint64_t>(integer);
}

Scalar load(const Tensor& tensor, std::size_t index) {
  const DType dtype = tensor.dtype();
  std::uint64_t bits = 0;
  std::memcpy(&bits, tensor.data() + index * size_of(dtype), size_of(dtype));
  return from_bits(dtype, bits);
}

void store(const Tensor& tensor, std::size_t index, const Scalar& value) {
  const std::uint64_t bits = value.bits();
  std::memcpy(tensor.data() + index * size_of(value.dtype), &bits, size_of(value.dtype));
}

std::optional<Scalar> evaluate(Fn fn, DType result, std::span<const Scalar> operands) {
  const Scalar& x = operands.front();
  const Scalar& y = operands.back();
  if (fn == Fn::kCast) return x.cast(result);
  if (fn == Fn::kBitCast) return from_bits(result, x.bits());
  if (fn == Fn::kSelect) return operands[x.integer != 0 ? 1 : 2];
  if (is_float(x.dtype)) return Scalar::from_real(result, evaluate_real(fn, x.real, y.real));
  if ((fn == Fn::kDiv || fn == Fn::kRem) && y.integer == 0) return {};
  const std::uint64_t bits = evaluate_integer(fn, x.dtype, x.integer, y.integer);
  return Scalar::from_integer(result, static_cast<std::int64_t>(bits));
}

Scalar identity_of(Fn combine, DType dtype) {
  if (combine == Fn::kAdd) return Scalar::from_integer(dtype, 0);
  if (combine == Fn::kMul) return Scalar::from_integer(dtype, 1);
  const bool highest = combine == Fn::kMin;
  if (is_float(dtype)) return Scalar::from_real(dtype, highest ? kInfinity : -kInfinity);
  const std::int64_t lowest =
      is_signed_integer(dtype) ? std::numeric_limits<std::int64_t>::min() >> (64 - bits_of(dtype))
                               : 0;
  return Scalar::from_integer(dtype, highest ? ~lowest : lowest);
}

}  // namespace ingot::graph
