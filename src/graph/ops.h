// The primitives. Operands are listed in order; every op has one output unless it says otherwise.
// Nothing broadcasts implicitly, and axes are never negative: the Builder sees to both.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/dim.h"
#include "ingot/tensor.h"

namespace ingot::graph {

/// A scalar function. Operands share one dtype, which is the result's unless noted.
/// Integers wrap around, and nothing traps.
enum class Fn : std::uint8_t {
  /// To the output's dtype. A float truncates to int32 (int64 for wider ranges) and then wraps;
  /// NaN and what does not fit give that type's minimum, on every target as on x86.
  kCast,
  kBitCast,  ///< The same bits as the output's dtype, which is as wide.
  kNeg,
  kAbs,
  kNot,  ///< Logical for bool and bitwise for integers, like kAnd, kOr and kXor.
  // Of floats only:
  kFloor,
  kCeil,
  kRound,  ///< Ties go to even.
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSigmoid,
  kErf,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  // Of two operands:
  kAdd,
  kSub,
  kMul,
  kDiv,  ///< Integers truncate; an integer divisor of 0 fails the call.
  kRem,  ///< Has the dividend's sign, as C's % and fmod; an integer divisor of 0 fails the call.
  kPow,  ///< Exact for integers.
  kMin,  ///< NaN if either is, like kMax.
  kMax,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,  ///< A count outside the width shifts every bit out, as for kShiftRight.
  kShiftRight,
  kEqual,  ///< Gives bool, like the next two.
  kLess,
  kLessEqual,
  /// (bool condition, value if true, value if false)
  kSelect,
};

std::string_view name_of(Fn fn);
int arity(Fn fn);
bool is_comparison(Fn fn);
bool accepts(Fn fn, DType dtype);

struct Constant {
  Tensor value;
};

/// An integer tensor whose elements, in row-major order, are symbolic: the result of Shape.
struct DimValues {
  Dims values;
};

/// The int64 vector 0, 1, 2, ...
struct Iota {};

struct Elementwise {
  Fn fn;
};

/// The same elements in the same order.
struct Reshape {};

/// Transposes, slices and broadcasts. Input axis `a` is read at
/// `axes[a].start + axes[a].step * (the index on output axis axes[a].follows)`.
struct View {
  static constexpr int kFixed = -1;  ///< Follows no axis, and is read at `start`.
  struct Axis {
    int follows = kFixed;
    Dim start = 0;
    Dim step = 1;
    bool operator==(const Axis&) const = default;
  };
  std::vector<Axis> axes;
};

struct Concat {
  int axis;
};

/// In Gather and Scatter, marks an axis of the data that takes the next index operand.
inline constexpr int kIndexed = -1;

/// The view that reads the data at 0 on each indexed axis.
View followed_axes(const std::vector<int>& axes);

/// (data, int64 indices...), the indices having the output's shape. Data axis `a` is read at the
/// index on output axis `axes[a]`. Negative indices count from the end; one out of range fails.
struct Gather {
  std::vector<int> axes;
};

/// (data, updates, int64 indices...), the indices having the updates' shape: a copy of the data
/// with each update written, in row-major order, to where Gather would have read it.
struct Scatter {
  std::vector<int> axes;
  std::optional<Fn> combine;  ///< Applied to the old value and the update.
};

/// Reduced axes stay, with extent 1. Over no elements it gives the identity of `combine`.
struct Reduce {
  Fn combine;             ///< kAdd, kMul, kMin or kMax, as in Scan.
  std::vector<int> axes;  ///< Ascending.
};

/// An inclusive running reduction.
struct Scan {
  Fn combine;
  int axis;
};

/// (a [batch..., m, k], b [batch..., k, n]) gives [batch..., m, n].
struct MatMul {};

/// One spatial axis of a sliding window. Output position `o` covers the input positions
/// `o * stride - pad_before + t * dilation` for `t` below `size`, less those outside the input.
struct WindowAxis {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  Dim pad_before = 0;

  /// How many positions of the padded input so many `outputs` cover.
  [[nodiscard]] Dim reach(const Dim& outputs) const {
    return (outputs - 1) * stride + (size - 1) * dilation + 1;
  }
  bool operator==(const WindowAxis&) const = default;
};
using Window = std::vector<WindowAxis>;

/// (x [n, c, spatial...], weights [m, c / groups, window...]) gives [n, m, spatial...].
struct Conv {
  Window window;
  std::int64_t groups = 1;
};

/// Reduces each window of [n, c, spatial...].
struct Pool {
  Fn combine;  ///< kAdd or kMax.
  Window window;
};

/// The int64 positions of the true elements of a bool vector. The output's extent is their count.
struct Compact {};

/// The int64 positions that sort each row along the last axis: the first of them, as many as the
/// output's last extent. Equal elements keep their order, and NaN is the greatest.
struct ArgSort {
  bool descending = false;
};

/// float64 numbers drawn evenly from [0, 1), in row-major order. With a seed they are those of
/// NumPy's RandomState(seed) each time that the node runs, and without one they are always new.
struct Random {
  std::optional<std::uint32_t> seed;
};

struct Forest;

/// A composite: (x [rows, features], the forest's tables...) gives [rows, targets]; see forest.h.
struct Trees {
  std::shared_ptr<const Forest> forest;
};

/// A composite.
struct Softmax {
  int axis;
  bool log = false;
};

/// A composite: (x - mean) / sqrt(variance + epsilon) along the last axis. Without `center` the
/// mean is taken as 0, which is RMS normalisation.
struct Normalize {
  double epsilon;
  bool center = true;
};

/// Gives the node's symbols the values of an int64 tensor's elements, each clamped to its
/// symbol's bounds. No output.
struct ReadDims {};

/// Doubles each percent sign, so that a model's text stays text in a failure's message.
std::string escape_message(std::string_view text);

/// `value == 0` or `value >= 0`.
struct Condition {
  Dim value;
  bool exactly_zero = false;
};
inline Condition equal(const Dim& a, const Dim& b) { return {a - b, true}; }
inline Condition at_most(const Dim& a, const Dim& b) { return {b - a, false}; }

/// Fails the call unless one of the conditions holds. No operand and no output.
struct Require {
  std::vector<Condition> any_of;
  std::string message;  ///< Each "%d" stands for the next of `arguments`, and "%%" for "%".
  Dims arguments;
};

/// (bool scalar) runs its first region or its second, and outputs that region's results. An
/// extent on which the regions disagree is one of the node's symbols.
struct If {};

/// (int64 scalar limit, bool scalar condition, carried...) runs its region while the condition
/// holds, at most `limit` times. The region takes (int64 scalar iteration, carried...) and gives
/// (condition, carried..., collected...). The outputs are the last carried values, then each
/// collected value stacked along a new leading axis.
///
/// An extent that differs between iterations is one of the node's symbols, in the region's
/// parameter and in the output alike. So is the number of iterations.
struct Loop {};

struct Kernel;

/// What fusion makes of the primitives above; see kernel.h.
struct Fused {
  std::shared_ptr<const Kernel> kernel;
};

using Op = std::variant<Constant, DimValues, Iota, Elementwise, Reshape, View, Concat, Gather,
                        Scatter, Reduce, Scan, MatMul, Conv, Pool, Compact, ArgSort, Random, Trees,
                        Softmax, Normalize, ReadDims, Require, If, Loop, Fused>;

}  // namespace ingot::graph
