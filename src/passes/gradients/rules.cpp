#include "passes/gradients/rules.h"

#include <algorithm>

#include "core/fail.h"

namespace ingot::passes::gradients {

void pull_back(Tape& tape, const graph::Node& node) {
  if (std::ranges::none_of(node.outputs, [&](auto& output) { return tape.wants(output.get()); })) {
    return;
  }
  tape.builder().set_sources(node.sources);
  if (node.as<graph::If>() != nullptr) return pull_back_if(tape, node);
  if (node.as<graph::Loop>() != nullptr) return pull_back_loop(tape, node);
  const std::optional<Expr> gradient = tape.gradient(node.output());
  if (!gradient || node.inputs.empty()) return;
  try {
    std::visit(
        [&](const auto& op) {
          const Step at{tape, node, *gradient};
          if constexpr (requires { rule(op, at); }) return rule(op, at);
          fail(Code::kInternal, "its primitive has no rule");
        },
        node.op);
  } catch (const Error& error) {
    fail(error.code(), "{} has no gradient: {}", node.source(), error.what());
  }
}

}  // namespace ingot::passes::gradients
