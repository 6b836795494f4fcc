#include "onnx/narrow.h"

#include <cmath>
#include <limits>

namespace ingot::onnx {
namespace {

using Kind = NarrowType::Kind;

struct NarrowCodes final : Object {
  explicit NarrowCodes(const NarrowType& of) : type(&of) {}

  [[nodiscard]] std::string describe() const override {
    return "a tensor of type " + std::string(type->name);
  }

  const NarrowType* type;
};

/// One object for each type, so that branches and loops can tell that two tensors agree.
std::shared_ptr<const Object> meaning_of(const NarrowType& type) {
  static const auto kMeanings = [] {
    std::map<std::int32_t, std::shared_ptr<const Object>> all;
    for (const NarrowType& each : kNarrowTypes) {
      all[each.number] = std::make_shared<NarrowCodes>(each);
    }
    return all;
  }();
  return kMeanings.at(type.number);
}

Expr bit_cast(Expr x, DType dtype) { return {x.builder(), x.builder().bit_cast(x.value(), dtype)}; }
Expr shift_left(Expr x, int count) { return Expr::binary(Fn::kShiftLeft, x, count); }
Expr shift_right(Expr x, int count) { return Expr::binary(Fn::kShiftRight, x, count); }

/// Of a float with a sign. The next code, if there is one, is what an overflow gives.
int greatest_finite_code(const NarrowType& type) {
  if (type.kind == Kind::kIeee) return type.top_bit() - (1 << type.fraction_bits) - 1;
  return type.top_bit() - (type.kind == Kind::kWithNan ? 2 : 1);
}

float decode_float(const NarrowType& type, int code) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  if (type.kind == Kind::kPowerOfTwo) {
    return code == type.mask() ? kNan : std::ldexp(1.0F, code - type.bias);
  }
  if (type.kind == Kind::kUnsignedZero && code == type.top_bit()) return kNan;
  const int magnitude = code & (type.top_bit() - 1);
  const int steps = std::max((magnitude >> type.fraction_bits) - 1, 0);
  float value = std::ldexp(static_cast<float>(magnitude - (steps << type.fraction_bits)),
                           steps + 1 - type.bias - type.fraction_bits);
  if (const int beyond = magnitude - greatest_finite_code(type); beyond > 0) {
    value = type.kind == Kind::kIeee && beyond == 1 ? std::numeric_limits<float>::infinity() : kNan;
  }
  return code == magnitude ? value : -value;
}

/// A float32 or float64 tensor, with the layout of its bits.
struct Wide {
  explicit Wide(Expr x)
      : value(x),
        is_double(x.dtype() == DType::kFloat64),
        bits(bit_cast(x, is_double ? DType::kInt64 : DType::kInt32)),
        fraction_bits(is_double ? 52 : 23),
        bias(is_double ? 1023 : 127) {}

  Expr value;
  bool is_double;
  Expr bits;
  int fraction_bits;
  int bias;
};

Expr encode_float(Expr x, const NarrowType& type, bool saturate) {
  const bool needs_double = size_of(x.dtype()) >= 4 && x.dtype() != DType::kFloat32;
  const Wide wide(x.cast(needs_double ? DType::kFloat64 : DType::kFloat32));
  const int greatest = greatest_finite_code(type);
  const Wide magnitude(min(abs(wide.value), 2.0 * decode_float(type, greatest)));

  const int least_exponent = 1 - type.bias;
  const Expr exponent =
      max(shift_right(magnitude.bits, wide.fraction_bits) - wide.bias, least_exponent);
  const Expr per_unit =
      bit_cast(shift_left(type.fraction_bits + wide.bias - exponent, wide.fraction_bits),
               wide.value.dtype());
  // A carry out of the fraction raises the exponent, as it should.
  Expr code = shift_left(exponent - least_exponent, type.fraction_bits) +
              (magnitude.value * per_unit).apply(Fn::kRound).cast(exponent.dtype());
  code = min(code, saturate || type.kind == Kind::kFinite ? greatest : greatest + 1);

  Expr negative = wide.bits < 0;
  if (type.kind == Kind::kUnsignedZero) negative = negative & (code > 0);
  const Expr sign = select(negative, code.like(type.top_bit()), 0);
  const bool has_signed_nan = type.kind == Kind::kWithNan || type.kind == Kind::kIeee;
  const Expr nan = has_signed_nan ? sign | (type.top_bit() - 1) : code.like(type.top_bit());
  return select(is_nan(wide.value), nan, code | sign);
}

Expr encode_power_of_two(Expr x, const NarrowType& type, const Rounding& rounding) {
  // The least of them is subnormal in float32.
  const Expr magnitude = abs(x.cast(DType::kFloat64));
  const double least = decode_float(type, 0);
  const double most = decode_float(type, type.mask() - 1);
  const Wide inside(clamp(magnitude, least, most));
  Expr bits = inside.bits;
  if (rounding.direction != Rounding::Direction::kDown) {
    const Expr half = shift_left(bits.like(1), inside.fraction_bits - 1);
    bits = bits + (rounding.direction == Rounding::Direction::kUp ? half + half - 1 : half);
  }
  const Expr code = shift_right(bits, inside.fraction_bits) + (type.bias - inside.bias);
  const Expr representable =
      rounding.saturate ? !is_nan(magnitude) : equal(magnitude, inside.value);
  return select(representable, code, type.mask());
}

}  // namespace

int ElementType::bits() const {
  return narrow != nullptr ? narrow->bits : static_cast<int>(size_of(dtype)) * 8;
}

bool ElementType::is_integer() const {
  return narrow != nullptr ? narrow->is_integer() : ingot::is_integer(dtype);
}

std::string_view ElementType::name() const {
  return narrow != nullptr ? narrow->name : name_of(dtype);
}

Expr Typed::values() const {
  if (type.narrow == nullptr || type.narrow->kind == Kind::kUnsigned) return stored;
  const NarrowType& narrow = *type.narrow;
  if (narrow.kind == Kind::kSigned) {
    return (stored.cast(DType::kInt8) ^ narrow.top_bit()) - narrow.top_bit();
  }
  Tensor table(DType::kFloat32, {narrow.mask() + 1});
  int code = 0;
  for (float& value : table.elements<float>()) value = decode_float(narrow, code++);
  return Expr(stored.builder(), stored.builder().constant(table)).take(0, stored);
}

Datum Typed::datum() const {
  return {stored.value(), type.narrow != nullptr ? meaning_of(*type.narrow) : nullptr};
}

Typed typed_input(Node& node, int index) {
  const Datum x = node.datum(index);
  if (const auto* codes = x.as<NarrowCodes>()) {
    return {node.wrap(x.value), {DType::kUInt8, codes->type}};
  }
  const Expr plain = node.input(index);
  return {plain, {plain.dtype()}};
}

std::optional<Typed> optional_typed_input(Node& node, int index) {
  if (node.datum(index).is_absent()) return {};
  return typed_input(node, index);
}

std::optional<ElementType> type_attribute(Node& node, std::string_view name) {
  if (const NarrowType* narrow = find_narrow_type(node.integer(name, 0))) {
    return ElementType{DType::kUInt8, narrow};
  }
  const std::optional<DType> dtype = node.dtype(name);
  return dtype ? std::optional(ElementType{*dtype}) : std::nullopt;
}

Typed convert(Expr x, const ElementType& to, const Rounding& rounding) {
  if (to.narrow == nullptr) return {x.cast(to.dtype), to};
  const NarrowType& type = *to.narrow;
  if (type.is_integer()) return {x.cast(DType::kUInt8) & type.mask(), to};
  const Expr codes = type.kind == Kind::kPowerOfTwo ? encode_power_of_two(x, type, rounding)
                                                    : encode_float(x, type, rounding.saturate);
  return {codes.cast(DType::kUInt8), to};
}

Datum narrow_constant(graph::Builder& builder, const NarrowTensor& tensor) {
  return {builder.constant(tensor.codes), meaning_of(*find_narrow_type(tensor.type))};
}

}  // namespace ingot::onnx
