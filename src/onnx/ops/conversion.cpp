#include <array>

#include "core/fail.h"
#include "onnx/registry.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

Expr convert(Node& node, DType to) {
  // Both concern only the 8-bit floats.
  node.ignore("saturate");
  node.ignore("round_mode");
  return node.input(0).cast(to);
}

Outputs cast(Node& node) {
  constexpr std::int64_t kString = 8;
  if (node.integer("to", 0) == kString && node.datum(0).as<Vocabulary>() != nullptr) {
    node.ignore("saturate");
    node.ignore("round_mode");
    return node.datum(0);
  }
  const std::optional<DType> to = node.dtype("to");
  if (!to) fail(Code::kInvalidArgument, "attribute 'to' is missing");
  return convert(node, *to);
}

Outputs cast_like(Node& node) { return convert(node, node.input(1).dtype()); }

Outputs identity(Node& node) {
  const Datum x = node.datum(0);
  return x.is_absent() ? node.input(0) : x;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Cast", cast},
    {"CastLike", cast_like},
    {"Identity", identity},
});

}  // namespace

Operators conversion_operators() { return kOperators; }

}  // namespace ingot::onnx
