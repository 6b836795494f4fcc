// Operators that draw random numbers, all from float64 numbers spread evenly over [0, 1).
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/fail.h"
#include "onnx/ops/iteration.h"
#include "onnx/ops/selection.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

using Seed = std::optional<std::uint32_t>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double finite_attribute(Node& node, std::string_view name, float fallback) {
  const double value = node.real(name, fallback);
  if (!std::isfinite(value)) {
    fail(Code::kInvalidArgument, "'{}' must be finite, but is {}", name, value);
  }
  return value;
}

/// The whole part of a float attribute, modulo 2^32.
Seed real_seed(Node& node) {
  if (!node.has<float>("seed")) return {};
  const double seed = std::fmod(finite_attribute(node, "seed", 0), 0x1p32);
  return static_cast<std::uint32_t>(static_cast<std::int64_t>(seed));
}

Expr draw(graph::Builder& builder, Seed seed, const Dims& shape) {
  return {builder, builder.add(graph::Random{seed}, {}, {DType::kFloat64, shape})};
}

Outputs dropout(Node& node) {
  const Expr x = node.input(0);
  const Values untouched = {
      x.value(),
      node.scalar(node.opset() < 10 ? x.dtype() : DType::kBool, 1).broadcast(x.shape()).value()};
  const auto* trains = node.find<std::int64_t>(kDropoutTrains);
  Seed seed;
  Expr ratio = node.scalar(DType::kFloat32, 0.5);
  std::optional<Expr> training;
  if (node.opset() < 12) {
    ratio = ratio.like(node.real("ratio", 0.5F));
  } else {
    if (const auto* given = node.find<std::int64_t>("seed")) {
      seed = static_cast<std::uint32_t>(*given);
    }
    ratio = node.optional_input(1).value_or(ratio);
    training = node.optional_input(2);
  }
  if (trains != nullptr && (*trains == 0 || !training)) {
    training = node.scalar(DType::kBool, *trains == 0 ? 0 : 1);
  }
  if (!training || graph::known_splat(ratio.value()) == 0.0) return untouched;

  const auto train = [&](graph::Builder& inner) {
    const Expr rate = Expr(inner, ratio.value()).scalar().cast(DType::kFloat64);
    require_all((rate >= 0) & (rate < 1), "the ratio must be at least 0 and less than 1");
    const Expr kept = draw(inner, seed, x.shape()) >= rate;
    const Expr wide = Expr(inner, node.float_input(0).value()).widened();
    const Expr y = wide * kept.cast(wide.dtype()) * (1 / (1 - rate)).cast(wide.dtype());
    return values_of({y.cast(x.dtype()), kept.cast(untouched[1]->dtype)});
  };
  return node.builder().branch(training->value(), train,
                               [&](graph::Builder&) { return Values(untouched); });
}

/// What to draw: from the attributes, or like the input.
graph::Type drawn_type(Node& node, bool like) {
  graph::Type type{DType::kFloat32, {}};
  if (like) {
    const Datum model = node.datum(0);
    // Only the shape matters if the dtype is given, so the input may then hold strings.
    const bool shape_only = model.value != nullptr && node.dtype("dtype");
    type = shape_only ? model.value->type() : node.input(0).value()->type();
  } else {
    for (const std::int64_t extent : node.required<Integers>("shape")) {
      type.shape.push_back(node.builder().checked_extent(extent));
    }
  }
  type.dtype = node.dtype("dtype").value_or(type.dtype);
  if (!is_float(type.dtype)) {
    fail(Code::kInvalidArgument, "the result must hold floats, not {}. Set 'dtype'",
         name_of(type.dtype));
  }
  return type;
}

/// The greatest number of a float dtype that is less than `limit`.
double just_below(double limit, DType dtype) {
  int fraction_bits = dtype == DType::kFloat64 ? 52 : 23;
  if (size_of(dtype) == 2) fraction_bits = dtype == DType::kFloat16 ? 10 : 7;
  const int least_exponent = dtype == DType::kFloat16 ? -14 : -126;
  const int exponent = std::max(std::ilogb(std::nextafter(limit, -kInfinity)), least_exponent);
  const double spacing = std::ldexp(1, exponent - fraction_bits);
  return (std::ceil(limit / spacing) - 1) * spacing;
}

template <bool kLike>
Outputs random_uniform(Node& node) {
  const auto [dtype, shape] = drawn_type(node, kLike);
  const double low = finite_attribute(node, "low", 0);
  const double high = finite_attribute(node, "high", 1);
  const Expr y = draw(node.builder(), real_seed(node), shape) * (high - low) + low;
  // Rounding must not reach `high`: models take the logarithm of 1 - y.
  return (low < high ? min(y, std::max(just_below(high, dtype), low)) : y).cast(dtype);
}

/// The Box-Muller transform, which makes two normal numbers of two even ones.
template <bool kLike>
Outputs random_normal(Node& node) {
  const auto [dtype, shape] = drawn_type(node, kLike);
  const Dim count = graph::product(shape);
  const Expr even = draw(node.builder(), real_seed(node), {2, ceil_div(count, 2)});
  const Expr radius = sqrt(log(1 - even.slice(0, 0, 1)) * -2) * finite_attribute(node, "scale", 1);
  const Expr angle = even.slice(0, 1, 1) * (2 * std::numbers::pi);
  const Expr pairs = concat({radius * angle.apply(Fn::kCos), radius * angle.apply(Fn::kSin)}, 0);
  const Expr y = pairs.flatten().slice(0, 0, count) + finite_attribute(node, "mean", 0);
  return y.cast(dtype).reshape(shape);
}

Outputs bernoulli(Node& node) {
  const Expr x = node.float_input(0);
  const Expr p = x.cast(DType::kFloat64);
  const Expr u = draw(node.builder(), real_seed(node), x.shape());
  // As NumPy's binomial decides, so that a seed gives what ONNX's reference gives.
  return select(p <= 0.5, u > 1 - p, u <= p).cast(node.dtype("dtype").value_or(x.dtype()));
}

/// For each of a row's targets, the first position at which the row, which ascends, exceeds it.
Expr search_rows(Expr rows, Expr targets) {
  const auto halve = [&](const Iteration& at) -> IterationResult {
    const Expr low = at.carried[0];
    const Expr span = at.carried[1];
    const Expr half = span / 2;
    const Expr passed = take_along(at.inside(rows), 1, max(low + half - 1, 0)) <= targets;
    return {{select(passed, low + half, low), span - half}, span - half > 1};
  };
  const Expr length = Expr(rows.builder(), rows.builder().dim(rows.extent(1)));
  return iterate(rows.builder(), rows.extent(1),
                 {length.like(0).broadcast(targets.shape()), length}, halve)
      .front();
}

Outputs multinomial(Node& node) {
  node.ranked_input(0, 2, 2);
  const Expr x = node.float_input(0).widened();
  const DType dtype = node.dtype("dtype").value_or(DType::kInt32);
  if (dtype != DType::kInt32 && dtype != DType::kInt64) {
    fail(Code::kInvalidArgument, "'dtype' must be int32 or int64, but is {}", name_of(dtype));
  }
  const Dim& classes = x.extent(1);
  node.builder().require({graph::at_most(1, classes)}, "there is no class to draw");
  const Dim samples = node.builder().checked_extent(node.integer("sample_size", 1));

  const Expr logits = select(is_nan(x), -kInfinity, x);
  const Expr peak = logits.reduce(Fn::kMax, {1});
  const Expr weights = select(equal(logits, peak), 1, exp(logits - peak));
  const Expr totals = running_sum(weights.cast(DType::kFloat64), 1);
  const Expr targets = draw(node.builder(), real_seed(node), {x.extent(0), samples}) *
                       totals.slice(1, classes - 1, 1);
  return search_rows(totals, targets).cast(dtype);
}

constexpr std::string_view kSeeded =
    "With a `seed`, every call gives the same numbers: those of ONNX's reference, not of ONNX "
    "Runtime.";
constexpr std::string_view kSeededOwn =
    "With a `seed`, every call gives the same numbers, which are not those of other runtimes.";

constexpr auto kOperators = std::to_array<Operator>({
    {"Bernoulli", bernoulli, kSeeded},
    {"Dropout", dropout, kSeeded},
    {"Multinomial", multinomial, kSeededOwn},
    {"RandomNormal", random_normal<false>, kSeededOwn},
    {"RandomNormalLike", random_normal<true>, kSeededOwn},
    {"RandomUniform", random_uniform<false>, kSeeded},
    {"RandomUniformLike", random_uniform<true>, kSeeded},
});

}  // namespace

Operators random_operators() { return kOperators; }

}  // namespace ingot::onnx
