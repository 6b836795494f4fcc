// The element types that are narrower than any DType, such as INT4 and FLOAT8E4M3FN.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace ingot::onnx {

struct NarrowType {
  enum class Kind : std::uint8_t {
    kUnsigned,
    kSigned,
    // Floats, by their special codes:
    kFinite,        ///< None.
    kWithNan,       ///< The greatest magnitude is NaN.
    kUnsignedZero,  ///< What would be -0 is NaN.
    kIeee,          ///< The greatest exponent is infinity or NaN.
    kPowerOfTwo,    ///< No sign, fraction or zero; the greatest code is NaN.
  };

  std::int32_t number;  ///< In ONNX's TensorProto.DataType.
  std::string_view name;
  Kind kind;
  int bits;
  int fraction_bits = 0;
  int bias = 0;

  [[nodiscard]] bool is_integer() const { return kind <= Kind::kSigned; }
  [[nodiscard]] int mask() const { return (1 << bits) - 1; }
  [[nodiscard]] int top_bit() const { return 1 << (bits - 1); }
};

inline constexpr auto kNarrowTypes = std::to_array<NarrowType>({
    {17, "FLOAT8E4M3FN", NarrowType::Kind::kWithNan, 8, 3, 7},
    {18, "FLOAT8E4M3FNUZ", NarrowType::Kind::kUnsignedZero, 8, 3, 8},
    {19, "FLOAT8E5M2", NarrowType::Kind::kIeee, 8, 2, 15},
    {20, "FLOAT8E5M2FNUZ", NarrowType::Kind::kUnsignedZero, 8, 2, 16},
    {21, "UINT4", NarrowType::Kind::kUnsigned, 4},
    {22, "INT4", NarrowType::Kind::kSigned, 4},
    {23, "FLOAT4E2M1", NarrowType::Kind::kFinite, 4, 1, 1},
    {24, "FLOAT8E8M0", NarrowType::Kind::kPowerOfTwo, 8, 0, 127},
    {25, "UINT2", NarrowType::Kind::kUnsigned, 2},
    {26, "INT2", NarrowType::Kind::kSigned, 2},
    {27, "FLOAT6E2M3", NarrowType::Kind::kFinite, 6, 3, 1},
    {28, "FLOAT6E3M2", NarrowType::Kind::kFinite, 6, 2, 3},
});

/// Null unless the type of this number is one of them.
inline const NarrowType* find_narrow_type(std::int64_t number) {
  const auto* found = std::ranges::find(kNarrowTypes, number, &NarrowType::number);
  return found == kNarrowTypes.end() ? nullptr : found;
}

}  // namespace ingot::onnx
