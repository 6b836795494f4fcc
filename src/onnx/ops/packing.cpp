// Codes that are packed into words, and blocks of quantised weights.
#include <array>
#include <bit>
#include <limits>

#include "core/fail.h"
#include "onnx/ops/gguf.h"
#include "onnx/ops/quantized.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// Each group of codes is stored as the digits of one number.
struct Grouping {
  std::int64_t radix;
  Integers place_values;
  int bits;  ///< Of that number.

  [[nodiscard]] std::int64_t size() const { return std::ssize(place_values); }
};

Grouping read_grouping(Node& node) {
  const auto* bits = node.find<std::int64_t>("bits");
  const auto* radix = node.find<std::int64_t>("radix");
  const auto* size = node.find<std::int64_t>("group_size");
  if ((bits == nullptr) == (radix == nullptr) || (radix == nullptr) != (size == nullptr)) {
    fail(Code::kInvalidArgument, "give either 'bits', or both 'radix' and 'group_size'");
  }
  if (bits != nullptr) {
    if (*bits < 1 || *bits > 8) fail(Code::kInvalidArgument, "'bits' is {}, not 1 to 8", *bits);
    return {std::int64_t{1} << *bits, {1}, static_cast<int>(*bits)};
  }
  Integers place_values;
  std::int64_t limit = 1;
  const bool in_range = *radix >= 2 && *radix <= 256 && *size >= 1;
  while (in_range && std::ssize(place_values) < *size &&
         limit <= std::numeric_limits<std::int64_t>::max() / *radix) {
    place_values.push_back(limit);
    limit *= *radix;
  }
  if (!in_range || std::ssize(place_values) < *size) {
    fail(Code::kInvalidArgument,
         "'radix' is {} and 'group_size' is {}, but a group must have at least one digit, of a "
         "radix from 2 to 256, and fit int64",
         *radix, *size);
  }
  const auto greatest = static_cast<std::uint64_t>(limit - 1);
  return {*radix, place_values, static_cast<int>(std::bit_width(greatest))};
}

int bits_of_word(DType dtype) {
  if (dtype != DType::kUInt8 && dtype != DType::kUInt32) {
    fail(Code::kInvalidArgument, "words must be uint8 or uint32, not {}", name_of(dtype));
  }
  return dtype == DType::kUInt8 ? 8 : 32;
}

/// Its own inverse.
Expr swap_with_last(Expr x, int axis) {
  Axes order = axis_range(0, x.rank());
  std::swap(order[axis], order.back());
  return x.transpose(order);
}

Expr uint8_input(Node& node, int max_rank) {
  const Expr x = node.ranked_input(0, 1, max_rank);
  if (x.dtype() != DType::kUInt8) {
    fail(Code::kInvalidArgument, "the input must be uint8, but is {}", name_of(x.dtype()));
  }
  return x;
}

Outputs pack(Node& node) {
  const Grouping grouping = read_grouping(node);
  const DType word = node.dtype("output_type").value_or(DType::kUInt8);
  const int word_bits = bits_of_word(word);
  Expr x = uint8_input(node, INGOT_MAX_RANK);
  const int axis = node.axis(x.rank(), -1);
  const int last = x.rank() - 1;
  x = swap_with_last(x, axis);
  const Dim groups = ceil_div(x.extent(last), grouping.size());
  if (grouping.size() > 1) {
    const Dim missing = node.builder().checked_extent(groups * grouping.size() - x.extent(last));
    const Dims split = joined(x.extents(0, last), {groups, grouping.size()});
    const Expr digits = x.pad(last, 0, missing, 0).reshape(split).cast(DType::kInt64);
    x = (digits * node.vector(grouping.place_values)).sum({last + 1}).squeeze({last + 1});
  }
  const Dim words = ceil_div(groups * grouping.bits, word_bits);
  return swap_with_last(regroup_bits(x, grouping.bits, word_bits, words).cast(word), axis);
}

Outputs unpack(Node& node) {
  const Grouping grouping = read_grouping(node);
  Expr x = node.ranked_input(0, 1);
  const int word_bits = bits_of_word(x.dtype());
  const int axis = node.axis(x.rank(), -1);
  const int last = x.rank() - 1;
  x = swap_with_last(x, axis);
  const Dims counts = node.extents_input(1);
  check_length("count", counts.size(), 1);
  const Dim& count = counts.front();
  const Dim groups = ceil_div(count, grouping.size());
  const Dim words = ceil_div(groups * grouping.bits, word_bits);
  node.builder().require({graph::equal(x.extent(last), words)},
                         "%d codes take %d words, but the axis has %d",
                         {count, words, x.extent(last)});
  x = regroup_bits(x, word_bits, grouping.bits, groups);
  if (grouping.size() > 1) {
    const Expr numbers = x.reshape(joined(x.shape(), {1})).cast(DType::kInt64);
    const Expr digits = numbers / node.vector(grouping.place_values) % grouping.radix;
    x = digits.cast(DType::kUInt8)
            .reshape(joined(x.extents(0, last), {groups * grouping.size()}))
            .slice(last, 0, count);
  }
  return swap_with_last(x.cast(DType::kUInt8), axis);
}

Outputs dequantize_packed(Node& node) {
  const GgufFormat& format = find_gguf_format(node.required<std::string>("format"));
  const auto shape = node.required<Integers>("shape");
  const DType dtype = node.dtype("output_dtype").value_or(DType::kFloat32);
  if (!is_float(dtype)) {
    fail(Code::kInvalidArgument, "the output must hold floats, not {}", name_of(dtype));
  }
  double count = 1;
  for (const std::int64_t extent : shape) count *= static_cast<double>(extent);
  const auto is_extent = [](std::int64_t each) { return each >= 0 && each <= INGOT_MAX_EXTENT; };
  if (shape.empty() || !std::ranges::all_of(shape, is_extent) || !(count <= 0x1p52) ||
      shape.back() % format.elements != 0) {
    fail(Code::kInvalidArgument, "the shape [{}] is not made of rows of blocks of {} elements",
         fmt::join(shape, ", "), format.elements);
  }
  const Dim blocks = static_cast<std::int64_t>(count) / format.elements;
  const Expr x = uint8_input(node, 1).expect_shape({blocks * format.bytes});
  return format.decode(x.reshape({blocks, format.bytes}))
      .reshape({shape.begin(), shape.end()})
      .cast(dtype);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DequantizePacked", dequantize_packed,
     "The formats with codebooks are refused: `gguf:iq1_*`, `gguf:iq2_*` and `gguf:iq3_*`."},
    {"Pack", pack},
    {"Unpack", unpack},
});

}  // namespace

Operators packing_operators() { return kOperators; }

}  // namespace ingot::onnx
