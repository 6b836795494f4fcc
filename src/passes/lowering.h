// How each primitive becomes part of a kernel. Private to form_kernels.
#pragma once

#include "passes/kernel_writer.h"

namespace ingot::passes {

/// One node on its way into kernels.
struct Lowering {
  KernelWriter& out;
  const graph::Node& node;
  std::vector<Lazy> inputs;

  [[nodiscard]] const graph::Type& type() const { return *node.output(); }
};

// Each returns the node's result, after appending whatever kernels that takes.

// lower_maps.cpp
Lazy lower_op(const graph::DimValues& op, const Lowering& at);
Lazy lower_op(const graph::Iota& op, const Lowering& at);
Lazy lower_op(const graph::Elementwise& op, const Lowering& at);
Lazy lower_op(const graph::Reshape& op, const Lowering& at);
Lazy lower_op(const graph::View& op, const Lowering& at);
Lazy lower_op(const graph::Gather& op, const Lowering& at);
Lazy lower_op(const graph::Concat& op, const Lowering& at);
Lazy lower_op(const graph::Scatter& op, const Lowering& at);
Lazy lower_op(const graph::Compact& op, const Lowering& at);

// lower_reductions.cpp
Lazy lower_op(const graph::Reduce& op, const Lowering& at);
Lazy lower_op(const graph::Scan& op, const Lowering& at);
Lazy lower_op(const graph::Softmax& op, const Lowering& at);
Lazy lower_op(const graph::Normalize& op, const Lowering& at);

// lower_orderings.cpp
Lazy lower_op(const graph::ArgSort& op, const Lowering& at);
Lazy lower_op(const graph::Random& op, const Lowering& at);

// lower_trees.cpp
Lazy lower_op(const graph::Trees& op, const Lowering& at);

// lower_products.cpp
Lazy lower_op(const graph::MatMul& op, const Lowering& at);
Lazy lower_op(const graph::Conv& op, const Lowering& at);
Lazy lower_op(const graph::Pool& op, const Lowering& at);

}  // namespace ingot::passes
