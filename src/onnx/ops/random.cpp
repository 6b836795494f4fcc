#include <array>

#include "core/fail.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs dropout(Node& node) {
  const Expr x = node.input(0);
  node.ignore("seed");
  node.ignore("ratio");
  const std::optional<Expr> ratio = node.optional_input(1);
  const bool drops_nothing = ratio && graph::known_splat(ratio->value()) == 0.0;
  if (node.optional_input(2) && !drops_nothing && node.constant_input(2) != Integers{0}) {
    fail(Code::kUnsupported, "training mode is not supported. Export the model for inference");
  }
  const DType mask = node.opset() < 10 ? x.dtype() : DType::kBool;
  return {x, node.scalar(mask, 1).broadcast(x.shape())};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Dropout", dropout},
});

}  // namespace

Operators random_operators() { return kOperators; }

}  // namespace ingot::onnx
