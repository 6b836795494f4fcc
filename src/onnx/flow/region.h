#pragma once

#include "graph/builder.h"

namespace ingot::onnx {

/// Nodes that are built before it is known where they will go, or whether they are wanted at all.
/// They may use the values of the graph that they end up in. `symbols` is borrowed.
class Region {
 public:
  explicit Region(graph::Symbols& symbols) : builder_(symbols, graph_) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  [[nodiscard]] graph::Builder& builder() { return builder_; }

  /// Appends the nodes to another graph. Their values keep their addresses, and those that name no
  /// source get that of `destination`.
  void move_into(graph::Builder& destination);

 private:
  graph::Graph graph_;
  graph::Builder builder_;
};

}  // namespace ingot::onnx
