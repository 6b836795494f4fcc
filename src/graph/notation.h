// Notation over Builder, so that an operator reads like its formula.
#pragma once

#include <concepts>
#include <cstdint>
#include <variant>
#include <vector>

#include "graph/builder.h"

namespace ingot::graph::notation {

using Axes = std::vector<int>;

class Operand;

/// A value, with the builder that further operations on it go to. Both are borrowed.
/// Methods that share a name with one of the Builder's have its contract.
class Expr {
 public:
  Expr(Builder& builder, Value* value) : builder_(&builder), value_(value) {}

  [[nodiscard]] Builder& builder() const { return *builder_; }
  [[nodiscard]] Value* value() const { return value_; }
  [[nodiscard]] DType dtype() const { return value_->dtype; }
  [[nodiscard]] const Dims& shape() const { return value_->shape; }
  [[nodiscard]] int rank() const { return value_->rank(); }
  [[nodiscard]] const Dim& extent(int axis) const { return shape().at(axis); }
  /// The extents of the axes [first, end).
  [[nodiscard]] Dims extents(int first, int end) const;
  [[nodiscard]] Dim size() const { return product(shape()); }

  /// A number as a scalar of this dtype. An Expr stays as it is.
  [[nodiscard]] Expr like(const Operand& operand) const;
  /// The int64 vector 0, 1, 2, ... of an axis, shaped to broadcast along it.
  [[nodiscard]] Expr positions(int axis) const;

  [[nodiscard]] Expr cast(DType to) const;
  /// The 16-bit floats as float32, and any other dtype as it is.
  [[nodiscard]] Expr widened() const;
  [[nodiscard]] Expr apply(Fn fn) const;

  [[nodiscard]] Expr reshape(Dims to) const;
  [[nodiscard]] Expr flatten() const { return reshape({size()}); }
  /// Requires that there is one element.
  [[nodiscard]] Expr scalar() const;
  /// Requires that these axes have extent 1, and drops them.
  [[nodiscard]] Expr squeeze(const Axes& axes) const;
  /// With axes of extent 1 around its own, which then start at `axis` of `total_rank`.
  [[nodiscard]] Expr placed_at(int axis, int total_rank) const;
  [[nodiscard]] Expr transpose(const Axes& permutation) const;
  [[nodiscard]] Expr slice(int axis, const Dim& start, const Dim& count, const Dim& step = 1) const;
  [[nodiscard]] Expr reverse(int axis) const;
  [[nodiscard]] Expr broadcast(const Dims& to) const;
  [[nodiscard]] Expr expect_shape(const Dims& expected) const;

  /// Each element `times` times in a row along `axis`.
  [[nodiscard]] Expr repeat(int axis, const Dim& times) const;
  /// With so many copies of the scalar `fill` before and after `axis`. Neither may be negative.
  [[nodiscard]] Expr pad(int axis, const Dim& before, const Dim& after, const Operand& fill) const;
  /// NumPy's take. The indices are checked.
  [[nodiscard]] Expr take(int axis, Expr indices) const;

  /// Over no axes, these give the value itself.
  [[nodiscard]] Expr reduce(Fn combine, const Axes& axes) const;
  [[nodiscard]] Expr sum(const Axes& axes) const { return reduce(Fn::kAdd, axes); }
  [[nodiscard]] Expr mean(const Axes& axes) const;

  friend Expr operator+(const Operand& a, const Operand& b) { return binary(Fn::kAdd, a, b); }
  friend Expr operator-(const Operand& a, const Operand& b) { return binary(Fn::kSub, a, b); }
  friend Expr operator*(const Operand& a, const Operand& b) { return binary(Fn::kMul, a, b); }
  friend Expr operator/(const Operand& a, const Operand& b) { return binary(Fn::kDiv, a, b); }
  friend Expr operator%(const Operand& a, const Operand& b) { return binary(Fn::kRem, a, b); }
  friend Expr operator&(const Operand& a, const Operand& b) { return binary(Fn::kAnd, a, b); }
  friend Expr operator|(const Operand& a, const Operand& b) { return binary(Fn::kOr, a, b); }
  friend Expr operator^(const Operand& a, const Operand& b) { return binary(Fn::kXor, a, b); }
  friend Expr operator<(const Operand& a, const Operand& b) { return binary(Fn::kLess, a, b); }
  friend Expr operator>(const Operand& a, const Operand& b) { return binary(Fn::kLess, b, a); }
  friend Expr operator<=(const Operand& a, const Operand& b) {
    return binary(Fn::kLessEqual, a, b);
  }
  friend Expr operator>=(const Operand& a, const Operand& b) {
    return binary(Fn::kLessEqual, b, a);
  }
  friend Expr equal(const Operand& a, const Operand& b) { return binary(Fn::kEqual, a, b); }
  friend Expr min(const Operand& a, const Operand& b) { return binary(Fn::kMin, a, b); }
  friend Expr max(const Operand& a, const Operand& b) { return binary(Fn::kMax, a, b); }
  friend Expr pow(const Operand& a, const Operand& b) { return binary(Fn::kPow, a, b); }
  Expr operator-() const { return apply(Fn::kNeg); }
  Expr operator!() const { return apply(Fn::kNot); }

  /// At least one operand is an Expr.
  static Expr binary(Fn fn, const Operand& a, const Operand& b);

 private:
  [[nodiscard]] Expr wrap(Value* result) const { return {*builder_, result}; }

  Builder* builder_;
  Value* value_;
};

/// An Expr, or a number that takes the dtype of the Expr that it meets.
class Operand {
 public:
  // NOLINTBEGIN(*-explicit-constructor)
  Operand(Expr expr) : held_(expr) {}
  Operand(Dim integer) : held_(std::move(integer)) {}
  Operand(std::integral auto integer) : held_(Dim(integer)) {}
  Operand(double real) : held_(std::in_place_type<double>, real) {}
  // NOLINTEND(*-explicit-constructor)

  template <typename T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&held_);
  }

 private:
  std::variant<Expr, Dim, double> held_;
};

/// At least one of the two choices is an Expr.
Expr select(Expr condition, const Operand& if_true, const Operand& if_false);
Expr concat(const std::vector<Expr>& parts, int axis);
Expr matmul(Expr a, Expr b);
inline Expr clamp(Expr x, const Operand& low, const Operand& high) {
  return min(max(x, low), high);
}
inline Expr abs(Expr x) { return x.apply(Fn::kAbs); }
inline Expr exp(Expr x) { return x.apply(Fn::kExp); }
inline Expr log(Expr x) { return x.apply(Fn::kLog); }
inline Expr sqrt(Expr x) { return x.apply(Fn::kSqrt); }
inline Expr floor(Expr x) { return x.apply(Fn::kFloor); }
inline Expr ceil(Expr x) { return x.apply(Fn::kCeil); }
inline Expr is_nan(Expr x) { return !equal(x, x); }

/// The axes [first, end).
Axes axis_range(int first, int end);
std::vector<Value*> values_of(const std::vector<Expr>& exprs);

/// The elements of `a`, then those of `b`.
template <typename T>
std::vector<T> joined(std::vector<T> a, const std::vector<T>& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

}  // namespace ingot::graph::notation
