// Fourier transforms as matrix products. A length that is the product of small radices takes one
// product for each (Cooley and Tukey), and any other becomes a convolution of such a length
// (Bluestein).
#include "onnx/ops/fourier.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "graph/scalar.h"

namespace ingot::onnx {
namespace {

/// Up to here, one product beats several.
constexpr std::int64_t kLongestDirect = 64;
/// Up to here, one product beats a convolution.
constexpr std::int64_t kLargestRadix = 256;
constexpr std::int64_t kBestRadix = 32;
/// A larger table is computed by each call, to keep it out of the file.
constexpr std::int64_t kLargestTable = 1 << 20;

constexpr double kTurn = 2 * std::numbers::pi;

struct Complex {
  Expr real;
  Expr imaginary;
};

/// exp(2 pi i `steps` / `period`) for int64 `steps`, in float64.
Complex turned(Expr steps, const Dim& period) {
  const Expr angle = (steps % period).cast(DType::kFloat64) * kTurn / period;
  return {angle.apply(Fn::kCos), angle.apply(Fn::kSin)};
}

/// The same for numbers, and exact at each quarter of a turn.
std::pair<double, double> turned(std::int64_t steps, std::int64_t period) {
  steps %= period;
  const double angle = kTurn * static_cast<double>(steps) / static_cast<double>(period);
  if (4 * steps % period != 0) return {std::cos(angle), std::sin(angle)};
  return {std::round(std::cos(angle)), std::round(std::sin(angle))};
}

/// The matrix of exp(-2 pi i row column / period), or its conjugate, in the dtype of `like`.
Complex roots_of_unity(Expr like, const Dim& rows, const Dim& columns, const Dim& period,
                       bool inverse) {
  graph::Builder& builder = like.builder();
  const DType dtype = like.dtype();
  const double sign = inverse ? 1 : -1;
  if (!graph::constant_shape(Dims{rows, columns, period}) ||
      (rows * columns).offset() > kLargestTable) {
    const Expr steps =
        Expr(builder, builder.iota(rows)).placed_at(0, 2) * Expr(builder, builder.iota(columns));
    const Complex roots = turned(steps, period);
    return {roots.real.cast(dtype), (roots.imaginary * sign).cast(dtype)};
  }
  const Tensor real(dtype, {rows.offset(), columns.offset()});
  const Tensor imaginary(dtype, real.shape());
  for (std::int64_t i = 0; i < (rows * columns).offset(); ++i) {
    const auto [cos, sin] = turned(i / columns.offset() * (i % columns.offset()), period.offset());
    graph::store(real, i, graph::Scalar::from_real(dtype, cos));
    graph::store(imaginary, i, graph::Scalar::from_real(dtype, sin * sign));
  }
  return {{builder, builder.constant(real)}, {builder, builder.constant(imaginary)}};
}

/// The real matrix that multiplies a row of real parts, then of imaginary ones if there are two
/// `planes`, as `matrix` does a complex row.
Expr as_real_matrix(const Complex& matrix, const Dim& planes) {
  const Expr upper = concat({matrix.real, matrix.imaginary}, 1);
  return planes == 1 ? upper : concat({upper, concat({-matrix.imaginary, matrix.real}, 1)}, 0);
}

/// The product of `x` and `factor`. The planes of `x` are on the last axis but one, where `factor`
/// has extent 1.
Expr times(Expr x, const Complex& factor) {
  const int axis = x.rank() - 2;
  const int factor_axis = factor.real.rank() - 2;
  const Expr first = x.slice(axis, 0, 1) * concat({factor.real, factor.imaginary}, factor_axis);
  if (x.extent(axis) == 1) return first;
  return first + x.slice(axis, 1, 1) * concat({-factor.imaginary, factor.real}, factor_axis);
}

Expr direct(Expr x, const Dim& bins, bool inverse) {
  const Dim& length = x.extent(2);
  const Expr matrix = as_real_matrix(roots_of_unity(x, length, bins, length, inverse), x.extent(1));
  return matmul(x.reshape({x.extent(0), x.extent(1) * length}), matrix)
      .reshape({x.extent(0), 2, bins});
}

/// For a length that is the product of `radices`. Each stage turns a row into `radix` shorter ones,
/// whose transforms interleave.
Expr in_stages(Expr x, const Dims& radices, bool inverse) {
  const Dims shape = {x.extent(0), 2, x.extent(2)};
  for (std::size_t stage = 0; stage + 1 < radices.size(); ++stage) {
    const Dim rows = x.extent(0);
    const Dim& radix = radices[stage];
    const Dim rest = product(std::span(radices).subspan(stage + 1));
    const Expr matrix =
        as_real_matrix(roots_of_unity(x, radix, radix, radix, inverse), x.extent(1));
    const Expr mixed =
        matmul(matrix.transpose({1, 0}), x.reshape({rows, x.extent(1) * radix, rest}));
    const Complex twiddles = roots_of_unity(x, radix, rest, radix * rest, inverse);
    const Dims spread = {radix, 1, rest};
    x = times(mixed.reshape({rows, 2, radix, rest}).transpose({0, 2, 1, 3}),
              {twiddles.real.reshape(spread), twiddles.imaginary.reshape(spread)})
            .reshape({rows * radix, 2, rest});
  }
  // The digits of a bin's number now lie in reverse order.
  const int stages = static_cast<int>(radices.size());
  Dims digits = joined({shape[0]}, radices);
  digits.insert(digits.end() - 1, 2);
  Axes order = {0, stages, stages + 1};
  for (int axis = stages - 1; axis > 0; --axis) order.push_back(axis);
  return direct(x, radices.back(), inverse).reshape(digits).transpose(order).reshape(shape);
}

/// Empty if `length` has a large prime factor.
Dims radices_of(std::int64_t length) {
  if (length <= kLongestDirect) return {length};
  Dims radices;
  while (length > 1) {
    std::int64_t radix = std::min(length, kBestRadix);
    while (length % radix != 0) --radix;
    for (std::int64_t prime = kBestRadix + 1; radix == 1 && prime <= kLargestRadix; ++prime) {
      if (length % prime == 0) radix = prime;
    }
    if (radix == 1) return {};
    // The early stages vectorise along the later radices, so the largest goes last.
    radices.insert(radices.begin(), radix);
    length /= radix;
  }
  return radices;
}

/// Radices whose product is at least `length`. A free length gets three that are equal.
Dims radices_covering(graph::Builder& builder, const Dim& length) {
  if (length.constant()) {
    return radices_of(static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(length.offset())));
  }
  const Expr root = pow(Expr(builder, builder.dim(length)).cast(DType::kFloat64), 1.0 / 3);
  const Dim radix = builder.symbols().fresh({1, INGOT_MAX_EXTENT});
  builder.append(graph::ReadDims{}, {(root + 1.001).cast(DType::kInt64).value()}).symbols = {radix};
  return {radix, radix, radix};
}

/// With j k = (j^2 + k^2 - (k - j)^2) / 2, the sums are a convolution with a chirp.
Expr by_convolution(Expr x, const Dim& bins, bool inverse) {
  graph::Builder& builder = x.builder();
  const Dim& length = x.extent(2);
  const Dims radices = radices_covering(builder, length + bins);
  const Dim period = product(radices);
  const Expr places = Expr(builder, builder.iota(length)).placed_at(2, 3);
  const Complex rising = turned(places * places, 2 * length);
  const Complex chirp = {rising.real, inverse ? rising.imaginary : -rising.imaginary};

  // The filter is the chirp's conjugate at the distances from -length to bins, wrapped around.
  const Expr lag(builder, builder.iota(period));
  const Expr distance = min(select(lag < bins, lag, period - lag), length - 1);
  const Expr filter =
      in_stages(concat({chirp.real, -chirp.imaginary}, 1).take(2, distance) / period, radices,
                /*inverse=*/false);
  const Expr spectrum =
      in_stages(with_extent(times(x, chirp), 2, period), radices, /*inverse=*/false);
  const Expr sums = in_stages(times(spectrum, {filter.slice(1, 0, 1), filter.slice(1, 1, 1)}),
                              radices, /*inverse=*/true);
  return times(sums.slice(2, 0, bins),
               {chirp.real.slice(2, 0, bins), chirp.imaginary.slice(2, 0, bins)});
}

}  // namespace

Expr fourier_sums(Expr x, const Dim& bins, bool inverse) {
  const Dim length = x.extent(2);
  const Dims radices = length.constant() ? radices_of(length.offset()) : Dims();
  // Sums that cancel come out clean in float64, which costs a short transform little.
  const bool is_short = always_at_most(length, kBestRadix);
  x = is_short || radices.empty() ? x.cast(DType::kFloat64) : x.widened();
  if (radices.size() == 1) return direct(x, bins, inverse);
  const Expr sums = radices.empty() ? by_convolution(x, bins, inverse)
                                    : in_stages(x, radices, inverse).slice(2, 0, bins);
  if (x.extent(1) == 2) return sums;
  // The first and the middle bin of a real signal are real, and rounding must not flip their phase.
  const Expr is_real = equal(sums.positions(2) * 2 % length, 0) & equal(sums.positions(1), 1);
  return select(is_real, 0, sums);
}

Expr with_extent(Expr x, int axis, const Dim& extent) {
  const Dim kept = min(x.extent(axis), extent);
  return x.slice(axis, 0, kept).pad(axis, 0, extent - kept, 0);
}

}  // namespace ingot::onnx
