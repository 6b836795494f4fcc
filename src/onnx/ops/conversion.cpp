// Changes of the element type.
#include <array>

#include "core/fail.h"
#include "onnx/narrow.h"
#include "onnx/registry.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

constexpr std::int64_t kStringType = 8;

Rounding read_rounding(Node& node) {
  using enum Rounding::Direction;
  const std::string_view mode = node.choice("round_mode", {"up", "down", "nearest"});
  Rounding rounding{.saturate = node.flag("saturate", true)};
  if (mode != "up") rounding.direction = mode == "down" ? kDown : kNearest;
  return rounding;
}

ElementType target_type(Node& node) {
  const std::optional<ElementType> to = type_attribute(node, "to");
  if (!to) fail(Code::kInvalidArgument, "attribute 'to' is missing");
  return *to;
}

bool holds_strings(Node& node, int index) { return node.datum(index).as<Vocabulary>() != nullptr; }

Outputs cast(Node& node) {
  const Rounding rounding = read_rounding(node);
  if (holds_strings(node, 0) && node.integer("to", 0) == kStringType) return node.datum(0);
  const ElementType to = target_type(node);
  return convert(typed_input(node, 0).values(), to, rounding).datum();
}

Outputs cast_like(Node& node) {
  const Rounding rounding = read_rounding(node);
  if (holds_strings(node, 0) && holds_strings(node, 1)) return node.datum(0);
  const ElementType to = typed_input(node, 1).type;
  return convert(typed_input(node, 0).values(), to, rounding).datum();
}

Outputs bit_cast(Node& node) {
  const Typed x = typed_input(node, 0);
  const ElementType to = target_type(node);
  if (x.type.bits() != to.bits()) {
    fail(Code::kInvalidArgument, "{} has {} bits, and cannot be taken as {}, which has {}",
         x.type.name(), x.type.bits(), to.name(), to.bits());
  }
  // A bool is always 0 or 1.
  const bool has_bool = x.type.dtype == DType::kBool || to.dtype == DType::kBool;
  const Expr bits = has_bool ? x.stored.cast(to.dtype)
                             : node.wrap(node.builder().bit_cast(x.stored.value(), to.dtype));
  return Typed{bits, to}.datum();
}

Outputs identity(Node& node) {
  const Datum x = node.datum(0);
  return x.is_absent() ? node.input(0) : x;
}

constexpr std::string_view kCastLimits =
    "Numbers cannot be cast to strings, nor strings to numbers.";

constexpr auto kOperators = std::to_array<Operator>({
    {"BitCast", bit_cast, "Any byte but 0 becomes the bool 1."},
    {"Cast", cast, kCastLimits},
    {"CastLike", cast_like, kCastLimits},
    {"Identity", identity},
});

}  // namespace

Operators conversion_operators() { return kOperators; }

}  // namespace ingot::onnx
