// Operators on optionals.
#include "onnx/flow/optional.h"

#include <array>

#include "onnx/flow/branch.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs make_optional(Node& node) {
  node.ignore("type");  // An empty one takes the type of what it meets in an If or a Loop.
  const Datum content = node.datum(0);
  return content.is_absent() ? Optional::none() : content;
}

/// A bool scalar.
Expr is_present(const Node& node, const Datum& x) {
  const auto* optional = x.as<Optional>();
  if (optional != nullptr && optional->present != nullptr) return node.wrap(optional->present);
  return node.scalar(DType::kBool, optional == nullptr && !x.is_absent() ? 1 : 0);
}

Outputs has_element(Node& node) { return is_present(node, node.datum(0)); }

Outputs get_element(Node& node) {
  const Datum x = node.datum(0);
  require_flag(is_present(node, x), true, "the optional is empty");
  return x.as<Optional>() != nullptr ? x.as<Optional>()->content : x;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Optional", make_optional,
     "A model cannot take an optional, nor return one that may be empty."},
    {"OptionalGetElement", get_element},
    {"OptionalHasElement", has_element},
});

}  // namespace

Operators optional_operators() { return kOperators; }

}  // namespace ingot::onnx
