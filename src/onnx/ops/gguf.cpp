// Every tensor here has a row for each block.
#include "onnx/ops/gguf.h"

#include <array>

#include "core/fail.h"
#include "graph/scalar.h"
#include "onnx/narrow.h"
#include "onnx/ops/quantized.h"

namespace ingot::onnx {
namespace {

Expr constant(Expr beside, DType dtype, const std::vector<int>& elements) {
  const Tensor tensor(dtype, {std::ssize(elements)});
  for (std::size_t i = 0; i < elements.size(); ++i) {
    graph::store(tensor, i, graph::Scalar::from_integer(dtype, elements[i]));
  }
  return {beside.builder(), beside.builder().constant(tensor)};
}

Expr real(Expr x) { return x.cast(DType::kFloat32); }
Expr as_signed(Expr x) { return x.cast(DType::kInt8); }
Expr bytes(Expr blocks, int first, int count) { return blocks.slice(1, first, count); }

Expr float_at(Expr blocks, int first, DType dtype) {
  const int size = static_cast<int>(size_of(dtype));
  const Expr bits = regroup_bits(bytes(blocks, first, size), 8, 8 * size, 1)
                        .cast(size == 2 ? DType::kUInt16 : DType::kUInt32);
  return real({blocks.builder(), blocks.builder().bit_cast(bits.value(), dtype)});
}

Expr half_at(Expr blocks, int first) { return float_at(blocks, first, DType::kFloat16); }

/// The fields of `bits` bits in `count` bytes. Each `run` of bytes gives all its lowest fields,
/// then all the next, and so on.
Expr fields(Expr blocks, int first, int count, int bits, int run) {
  std::vector<int> shifts(8 / bits);
  for (int i = 0; i < 8 / bits; ++i) shifts[i] = i * bits;
  const Expr runs = bytes(blocks, first, count).reshape({blocks.extent(0), count / run, 1, run});
  const Expr moved =
      Expr::binary(Fn::kShiftRight, runs, constant(blocks, DType::kUInt8, shifts).placed_at(0, 2));
  return (moved & ((1 << bits) - 1)).reshape({blocks.extent(0), count * 8 / bits});
}

Expr nibbles(Expr blocks, int first) { return fields(blocks, first, 16, 4, 16); }

/// 32 nibbles, after their fifth bits.
Expr five_bits(Expr blocks, int first) {
  return nibbles(blocks, first + 4) + fields(blocks, first, 4, 1, 1) * 16;
}

/// Cuts each row into as many parts as there are scales.
Expr scaled(Expr scales, Expr values) {
  const Dims& parts = scales.shape();
  const Dim length = floor_div(values.extent(1), parts[1]);
  return scales.reshape(joined(parts, {1})) * real(values).reshape(joined(parts, {length}));
}

Expr scaled_less(Expr scales, Expr values, Expr minima) {
  return scaled(scales, values) - minima.reshape(joined(minima.shape(), {1}));
}

Expr nonlinear(Expr codes) {
  return constant(codes, DType::kFloat32,
                  {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113})
      .take(0, codes);
}

Expr narrow_floats(Expr codes, std::string_view name) {
  const auto* type = std::ranges::find(kNarrowTypes, name, &NarrowType::name);
  return Typed{codes, {DType::kUInt8, type}}.values();
}

/// Twice the values of FLOAT4E2M1, with no negative zero.
Expr doubled_float4(Expr codes) { return narrow_floats(codes, "FLOAT4E2M1") * 2 + 0; }

Expr q4_0(Expr b) { return half_at(b, 0) * (real(nibbles(b, 2)) - 8); }
Expr q4_1(Expr b) { return half_at(b, 0) * real(nibbles(b, 4)) + half_at(b, 2); }
Expr q5_0(Expr b) { return half_at(b, 0) * (real(five_bits(b, 2)) - 16); }
Expr q5_1(Expr b) { return half_at(b, 0) * real(five_bits(b, 4)) + half_at(b, 2); }
Expr q8_0(Expr b) { return half_at(b, 0) * real(as_signed(bytes(b, 2, 32))); }
Expr q8_1(Expr b) { return half_at(b, 0) * real(as_signed(bytes(b, 4, 32))); }
Expr q8_k(Expr b) { return float_at(b, 0, DType::kFloat32) * real(as_signed(bytes(b, 4, 256))); }
Expr q1_0(Expr b) { return half_at(b, 0) * (real(fields(b, 2, 16, 1, 1)) * 2 - 1); }
Expr q2_0(Expr b) { return half_at(b, 0) * (real(fields(b, 2, 16, 2, 1)) - 1); }
Expr tq2_0(Expr b) { return half_at(b, 64) * (real(fields(b, 0, 64, 2, 32)) - 1); }
Expr iq4_nl(Expr b) { return half_at(b, 0) * nonlinear(nibbles(b, 2)); }

Expr q2_k(Expr b) {
  const Expr pairs = bytes(b, 0, 16);
  return scaled_less(half_at(b, 80) * real(pairs & 15), fields(b, 16, 64, 2, 32),
                     half_at(b, 82) * real(pairs / 16));
}

Expr q3_k(Expr b) {
  const Expr scales = real(fields(b, 96, 8, 4, 8) + fields(b, 104, 4, 2, 4) * 16) - 32;
  const Expr codes = fields(b, 32, 64, 2, 32) + fields(b, 0, 32, 1, 32) * 4;
  return scaled(half_at(b, 108) * scales, real(codes) - 4);
}

/// Eight scales and eight minima of 6 bits share 12 bytes. The last four of each have their low
/// bits in the last four bytes, and their high bits above the first four.
Expr with_six_bit_scales(Expr b, Expr codes) {
  const Expr low = bytes(b, 12, 4);
  const auto eight = [&](int first, Expr low_bits) {
    const Expr shared = bytes(b, first, 4);
    return real(concat({shared & 63, low_bits + shared / 64 * 16}, 1));
  };
  return scaled_less(half_at(b, 0) * eight(4, low & 15), codes, half_at(b, 2) * eight(8, low / 16));
}

Expr q4_k(Expr b) { return with_six_bit_scales(b, fields(b, 16, 128, 4, 32)); }

Expr q5_k(Expr b) {
  return with_six_bit_scales(b, fields(b, 48, 128, 4, 32) + fields(b, 16, 32, 1, 32) * 16);
}

Expr q6_k(Expr b) {
  const Expr codes = fields(b, 0, 128, 4, 64) + fields(b, 128, 64, 2, 32) * 16;
  return scaled(half_at(b, 208) * real(as_signed(bytes(b, 192, 16))), real(codes) - 32);
}

Expr iq4_xs(Expr b) {
  const Expr scales = real(fields(b, 4, 4, 4, 1) + fields(b, 2, 2, 2, 1) * 16) - 32;
  return scaled(half_at(b, 0) * scales, nonlinear(fields(b, 8, 128, 4, 16)));
}

/// A byte is a fraction, whose first ternary digits are the codes.
Expr tq1_0(Expr b) {
  const auto digits = [&](int first, int count, const std::vector<int>& powers) {
    const Expr rest = bytes(b, first, count).reshape({b.extent(0), 1, count}) *
                      constant(b, DType::kUInt8, powers).placed_at(0, 2);
    return floor(real(rest) * (3.0 / 256)).reshape({b.extent(0), count * std::ssize(powers)});
  };
  const std::vector<int> five = {1, 3, 9, 27, 81};
  const Expr codes =
      concat({digits(0, 32, five), digits(32, 16, five), digits(48, 4, {1, 3, 9, 27})}, 1);
  return half_at(b, 52) * (codes - 1);
}

/// Half of a FLOAT8E8M0, whose last code is one more power of two.
Expr mxfp4(Expr b) {
  const Expr code = bytes(b, 0, 1);
  const Expr scale = select(equal(code, 255), 0x1p127, narrow_floats(code, "FLOAT8E8M0") * 0.5);
  return scale * doubled_float4(nibbles(b, 1));
}

/// Half of a FLOAT8E4M3FN without its sign, in which NaN is 0, or with the sign bit set, 480.
Expr nvfp4(Expr b) {
  const Expr codes = bytes(b, 0, 4);
  const Expr scales = narrow_floats(codes & 127, "FLOAT8E4M3FN");
  const Expr finite = select(equal(codes, 127), 0, select(equal(codes, 255), 480, scales));
  return scaled(finite * 0.5, doubled_float4(fields(b, 4, 32, 4, 8)));
}

constexpr auto kFormats = std::to_array<GgufFormat>({
    {"gguf:q1_0", 128, 18, q1_0},    {"gguf:q2_0", 64, 18, q2_0},
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q5_0", 32, 22, q5_0},     {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8_0},     {"gguf:q8_1", 32, 36, q8_1},
    {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q4_k},   {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},   {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:tq1_0", 256, 54, tq1_0},  {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:mxfp4", 32, 17, mxfp4},   {"gguf:nvfp4", 64, 36, nvfp4},
});

constexpr auto kWithCodebooks =
    std::to_array<std::string_view>({"gguf:iq1_s", "gguf:iq1_m", "gguf:iq2_xxs", "gguf:iq2_xs",
                                     "gguf:iq2_s", "gguf:iq3_xxs", "gguf:iq3_s"});

}  // namespace

const GgufFormat& find_gguf_format(std::string_view name) {
  const auto* format = std::ranges::find(kFormats, name, &GgufFormat::name);
  if (format != kFormats.end()) return *format;
  if (std::ranges::count(kWithCodebooks, name) != 0) {
    fail(Code::kUnsupported, "Ingot does not have the codebook of the format {:?}", name);
  }
  fail(Code::kInvalidArgument, "{:?} is not a format that ONNX defines", name);
}

}  // namespace ingot::onnx
