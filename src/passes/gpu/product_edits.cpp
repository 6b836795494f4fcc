#include "passes/gpu/product_edits.h"

#include "graph/gpu_support.h"

namespace ingot::passes {

using namespace graph;

namespace {

Node& insert_kernel(Graph& graph, std::size_t index, const Type& type, Stage stage) {
  auto node = std::make_unique<Node>();
  node->sources = graph.nodes[index]->sources;
  node->add_output(type);
  set_kernel(*node, {{std::move(stage)}});
  return **graph.nodes.insert(graph.nodes.begin() + static_cast<std::ptrdiff_t>(index),
                              std::move(node));
}

}  // namespace

Body cast_to(Body body, DType dtype) {
  if (body.dtype() == dtype) return body;
  return Body::combine({.kind = Term::Kind::kApply, .dtype = dtype, .fn = Fn::kCast}, {body});
}

Value* insert_cast(Graph& graph, std::size_t index, Value* value, DType dtype) {
  const Dims flat = {product(value->shape)};
  const Access dense = Access::dense(flat);
  return insert_kernel(graph, index, {dtype, value->shape},
                       {flat, {}, cast_to(Body::load({value, dense}), dtype), dense})
      .output();
}

Node& split_off_anchor(Graph& graph, std::size_t index) {
  Node& rest = *graph.nodes[index];
  Stage stage = *only_stage(&rest);
  const DType dtype = anchor_dtype(stage);
  const Access dense = Access::dense(stage.shape);
  Node& first = insert_kernel(graph, index, {dtype, stage.shape},
                              {stage.shape, stage.anchor, Body::anchor(dtype), dense});
  stage.anchor = {};
  for (Term& term : stage.body.terms) {
    if (term.kind == Term::Kind::kAnchor) term = Body::load({first.output(), dense}).terms.front();
  }
  set_kernel(rest, {{std::move(stage)}});
  return first;
}

std::array<Operand*, 2> factors_of(Stage& stage) {
  if (auto* matmul = std::get_if<MatMulAnchor>(&stage.anchor)) return {&matmul->a, &matmul->b};
  auto& conv = std::get<ConvAnchor>(stage.anchor);
  return {&conv.patches.x, &conv.weights};
}

}  // namespace ingot::passes
