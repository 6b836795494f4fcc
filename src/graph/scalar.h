// Single elements of any dtype, as the compiler computes with them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "graph/ops.h"

namespace ingot::graph {

/// One element. Floats are held in `real`, already rounded to their dtype; the rest in `integer`,
/// extended by their sign (so a uint64 above 2^63 is negative there).
struct Scalar {
  DType dtype = DType::kFloat32;
  double real = 0;
  std::int64_t integer = 0;

  /// Both convert as Fn::kCast does.
  static Scalar from_real(DType dtype, double value);
  static Scalar from_integer(DType dtype, std::int64_t value);

  [[nodiscard]] double to_double() const;
  [[nodiscard]] Scalar cast(DType to) const;
  /// As it lies in memory, in the low bytes.
  [[nodiscard]] std::uint64_t bits() const;

  /// Identity, not arithmetic: NaN equals itself, and the two zeros differ.
  bool operator==(const Scalar& other) const {
    return dtype == other.dtype && bits() == other.bits();
  }
};

Scalar load(const Tensor& tensor, std::size_t index);
/// `value` must have the tensor's dtype.
void store(const Tensor& tensor, std::size_t index, const Scalar& value);

/// What generated code computes for `fn`, or nothing where it would fail the call.
std::optional<Scalar> evaluate(Fn fn, DType result, std::span<const Scalar> operands);
/// The value that leaves the other operand of kAdd, kMul, kMin or kMax as it is.
Scalar identity_of(Fn combine, DType dtype);

}  // namespace ingot::graph
