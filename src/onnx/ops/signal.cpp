// Fourier transforms, window functions and the mel scale.
#include <array>
#include <numbers>

#include "core/fail.h"
#include "graph/access.h"
#include "onnx/ops/fourier.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// Requires that a length is positive, and gives a Dim that is known to be.
Dim checked_length(const Node& node, const Dim& length, const std::string& what) {
  node.builder().require({graph::at_most(1, length)}, what + " must be positive, but is %d",
                         {length});
  return max(length, 1);
}

Dim length_input(Node& node, int index, const std::string& what) {
  const Dims elements = node.dims_input(index);
  check_length(what, elements.size(), 1);
  return checked_length(node, elements.front(), "'" + what + "'");
}

/// Requires that the last axis holds a real number, or a real and an imaginary part.
void check_components(Expr x) {
  const std::int64_t count = fixed_extent(x.shape().back(), "the size of the signal's last axis");
  if (count != 1 && count != 2) {
    fail(Code::kInvalidArgument, "the signal's last axis must have size 1 or 2, but has {}", count);
  }
}

/// Applies `transform` to `x` as [rows, components, the extent of `axis`], and undoes that layout.
Expr along_axis(Expr x, int axis, const std::function<Expr(Expr)>& transform) {
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + axis);
  order.push_back(axis);
  const Expr moved = x.transpose(order);
  const Dims outer = moved.extents(0, x.rank() - 2);
  const Expr result = transform(moved.reshape({product(outer), x.shape().back(), x.extent(axis)}));
  return result.reshape(joined(outer, result.extents(1, 3))).transpose(graph::inverse(order));
}

/// The real signal whose spectrum starts with the bins of `half`.
Expr real_inverse(Expr half, const Dim& length) {
  // Every bin but the first and the middle one stands for its mirror image too.
  const Expr bins = with_extent(half.widened(), 2, floor_div(length, 2) + 1);
  const Expr doubled = select(equal(bins.positions(2) * 2 % length, 0), bins, bins * 2);
  return fourier_sums(with_extent(doubled, 2, length), length, /*inverse=*/true).slice(1, 0, 1);
}

int transform_axis(Node& node, int rank) {
  std::int64_t given = node.opset() < 20 ? node.integer("axis", 1) : -2;
  if (node.opset() >= 20 && node.optional_input(2)) {
    const Integers elements = node.constant_input(2);
    check_length("axis", elements.size(), 1);
    given = elements.front();
  }
  const int axis = checked_axis(given, rank);
  if (axis == rank - 1) {
    fail(Code::kInvalidArgument, "axis {} holds the real and imaginary parts, not a signal", given);
  }
  return axis;
}

Outputs dft(Node& node) {
  const Expr x = node.float_input(0, 2);
  check_components(x);
  const int axis = transform_axis(node, x.rank());
  const bool inverse = node.flag("inverse");
  const bool onesided = node.flag("onesided");
  const Dim natural = inverse && onesided ? 2 * (x.extent(axis) - 1) : x.extent(axis);
  const Dim length = node.optional_input(1) ? length_input(node, 1, "dft_length")
                                            : checked_length(node, natural, "the signal's length");
  const auto transform = [&](Expr rows) {
    if (inverse && onesided) return real_inverse(rows, length) / length;
    const Expr sums = fourier_sums(with_extent(rows, 2, length),
                                   onesided ? floor_div(length, 2) + 1 : length, inverse);
    return inverse ? sums / length : sums;
  };
  return along_axis(x, axis, transform).cast(x.dtype());
}

Outputs stft(Node& node) {
  const Expr x = node.float_input(0, 2);
  // PyTorch's exporters leave out the last axis of a real signal, and ONNX Runtime takes that.
  const Expr signal = x.placed_at(0, 3);
  check_components(signal);
  const Dim step = length_input(node, 1, "frame_step");
  const std::optional<Expr> window = node.optional_input(2);
  Dim length = node.optional_input(3) ? length_input(node, 3, "frame_length")
                                      : checked_length(node, window ? window->size() : x.extent(1),
                                                       "a frame's length");
  if (window && window->size().constant()) {
    node.builder().require({graph::equal(length, window->size())},
                           "'frame_length' is %d, but the window has %d elements",
                           {length, window->size()});
    length = checked_length(node, window->size(), "a frame's length");
  }
  node.builder().require({graph::at_most(length, x.extent(1))},
                         "a frame of %d samples is longer than the signal, which has %d",
                         {length, x.extent(1)});
  const Dim count = node.builder().checked_extent(floor_div(x.extent(1) - length, step) + 1);
  Expr frames =
      signal.take(1, node.iota(count).placed_at(0, 2) * step + node.iota(length)).widened();
  if (window) frames = frames * window->expect_shape({length}).widened().placed_at(0, 2);
  const Dim bins = node.flag("onesided", true) ? floor_div(length, 2) + 1 : length;
  const auto transform = [&](Expr rows) { return fourier_sums(rows, bins, /*inverse=*/false); };
  return along_axis(frames, 2, transform).cast(x.dtype());
}

DType output_dtype(Node& node) { return node.dtype("output_datatype").value_or(DType::kFloat32); }

/// Evaluates `formula` on the cosine of the angle at each position of a window.
template <Expr (*formula)(Node&, Expr)>
Outputs cosine_window(Node& node) {
  const Dim size = node.read_extent(node.input(0));
  const Dim period = node.flag("periodic", true) ? size : size - 1;
  const Expr angle = node.iota(size).cast(DType::kFloat64) * (2 * std::numbers::pi) / period;
  return formula(node, angle.apply(Fn::kCos)).cast(output_dtype(node));
}

Expr hann(Node& /*node*/, Expr cos) { return 0.5 - cos * 0.5; }

Expr hamming(Node& node, Expr cos) {
  if (node.opset() < 29) return 25.0 / 46 - cos * (21.0 / 46);
  return node.real("alpha", 0.54F) - cos * node.real("beta", 0.46F);
}

Expr blackman(Node& /*node*/, Expr cos) { return 0.42 - cos * 0.5 + (cos * cos * 2 - 1) * 0.08; }

Outputs mel_weight_matrix(Node& node) {
  const auto real_input = [&](int index) {
    return node.input(index).scalar().cast(DType::kFloat64);
  };
  const Dim bands = node.read_extent(node.input(0));
  const Dim length = node.read_extent(node.input(1));
  // The scale's constant factor cancels on the way back to hertz.
  const Expr lowest = (real_input(3) / 700).apply(Fn::kLog1p);
  const Expr highest = (real_input(4) / 700).apply(Fn::kLog1p);
  const Expr mels =
      node.iota(bands + 2).cast(DType::kFloat64) * ((highest - lowest) / (bands + 2)) + lowest;
  const Expr corners = floor(mels.apply(Fn::kExpm1) * 700 * (length + 1) / real_input(2));
  const Expr left = corners.slice(0, 0, bands);
  const Expr peak = corners.slice(0, 1, bands);
  const Expr right = corners.slice(0, 2, bands);
  const Expr bin = node.iota(floor_div(length, 2) + 1).cast(DType::kFloat64).placed_at(0, 2);
  const Expr slope =
      select(bin < peak, (bin - left) / (peak - left), (right - bin) / (right - peak));
  return select(equal(bin, peak), 1, max(slope, 0)).cast(output_dtype(node));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"BlackmanWindow", cosine_window<blackman>},
    {"DFT", dft,
     "The last axis must have a fixed size. A length that is fixed and has no prime factor above "
     "256 is the fastest."},
    {"HammingWindow", cosine_window<hamming>},
    {"HannWindow", cosine_window<hann>},
    {"MelWeightMatrix", mel_weight_matrix},
    {"STFT", stft, "As for `DFT`. The signal must be at least as long as a frame."},
});

}  // namespace

Operators signal_operators() { return kOperators; }

}  // namespace ingot::onnx
