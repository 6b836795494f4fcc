// Loops inside an operator's expansion.
#pragma once

#include <functional>
#include <vector>

#include "onnx/expr.h"

namespace ingot::onnx {

/// What a loop's body has to work with.
struct Iteration {
  Expr number;
  std::vector<Expr> carried;

  /// A value from around the loop. An operation is built where its first Expr was, which for `>`
  /// and `>=` is the one on the right, so without this it could land outside the loop.
  [[nodiscard]] Expr inside(Expr outer) const { return {number.builder(), outer.value()}; }
};

struct IterationResult {
  /// The next carried values, then any that are stacked along a new leading axis.
  std::vector<Expr> values;
  std::optional<Expr> go_on = {};  ///< A bool scalar; true if absent.
};

/// Runs `body` at most `limit` times. It may be called more than once, as in Builder::loop.
inline std::vector<Expr> iterate(graph::Builder& builder, const Dim& limit,
                                 const std::vector<Expr>& carried,
                                 const std::function<IterationResult(const Iteration&)>& body) {
  const auto wrap = [](graph::Builder& owner, std::span<graph::Value* const> values) {
    std::vector<Expr> exprs;
    exprs.reserve(values.size());
    for (graph::Value* value : values) exprs.emplace_back(owner, value);
    return exprs;
  };
  const auto region = [&](graph::Builder& inner, std::span<graph::Value* const> parameters) {
    const IterationResult result =
        body({{inner, parameters[0]}, wrap(inner, parameters.subspan(1))});
    return joined({result.go_on ? result.go_on->value() : inner.scalar(DType::kBool, 1)},
                  values_of(result.values));
  };
  graph::Value* times = builder.dim(limit);
  return wrap(builder,
              builder.loop(times, builder.scalar(DType::kBool, 1), values_of(carried), region));
}

}  // namespace ingot::onnx
