// A rule for each primitive that floats pass through with a slope.
#pragma once

#include "passes/gradients/formulas.h"
#include "passes/gradients/tape.h"

namespace ingot::passes::gradients {

/// Adds to the gradients of what `node` uses, from those of its outputs, which must be complete.
void pull_back(Tape& tape, const graph::Node& node);

/// One node with one output, on the way back.
struct Step {
  Tape& tape;
  const graph::Node& node;
  Expr gradient;  ///< Of the output.

  [[nodiscard]] bool wants(int index) const { return tape.wants(node.inputs[index]); }
  [[nodiscard]] const Dims& shape(int index) const { return node.inputs[index]->shape; }
  [[nodiscard]] Expr input(int index) const { return tape.forward(node.inputs[index]); }
  [[nodiscard]] Expr output() const { return tape.forward(node.output()); }
  /// Adds to an input's gradient, if that is wanted.
  void give(int index, Expr part) const {
    if (wants(index)) tape.add(node.inputs[index], part);
  }
};

// elementwise.cpp
void rule(const graph::Elementwise& op, const Step& at);

// views.cpp
void rule(const graph::Reshape& op, const Step& at);
/// Along an axis that the view only repeats, the gradient may be summed already.
void rule(const graph::View& op, const Step& at);
void rule(const graph::Concat& op, const Step& at);

// indexing.cpp
void rule(const graph::Gather& op, const Step& at);
void rule(const graph::Scatter& op, const Step& at);

// reductions.cpp
void rule(const graph::Reduce& op, const Step& at);
void rule(const graph::Scan& op, const Step& at);
void rule(const graph::Softmax& op, const Step& at);
void rule(const graph::Normalize& op, const Step& at);

// matmul.cpp
void rule(const graph::MatMul& op, const Step& at);

// convolution.cpp
void rule(const graph::Conv& op, const Step& at);

// pooling.cpp
void rule(const graph::Pool& op, const Step& at);

// control_flow.cpp
void pull_back_if(Tape& tape, const graph::Node& node);
void pull_back_loop(Tape& tape, const graph::Node& node);

}  // namespace ingot::passes::gradients
