#pragma once

#include <string>
#include <vector>

#include "graph/kernel.h"

namespace ingot::passes {

/// A tensor that is described but not yet computed. Whatever consumes it inlines its body.
struct Lazy {
  graph::Dims shape;
  graph::Body body;
  /// The model's nodes that no kernel has yet accounted for.
  std::vector<std::string> sources;

  /// `buffer` as a tensor of `shape`, whose axes lie in memory in `order`.
  static Lazy stored(graph::Value* buffer, const graph::Dims& shape, std::span<const int> order);
  static Lazy stored(graph::Value* buffer);

  [[nodiscard]] Lazy viewed(const graph::View& view, graph::Dims to) const;
  [[nodiscard]] Lazy transposed(std::span<const int> order) const;
  /// Whether evaluating it again costs no more than loading it would.
  [[nodiscard]] bool is_free() const { return body.terms.size() == 1; }
  /// The order of axes in which computing it reads memory best. This is how a layout, such as
  /// channels-last after a convolution, is kept from one kernel to the next.
  [[nodiscard]] std::vector<int> best_order() const;
};

/// Appends kernels to a graph, which it borrows.
class KernelWriter {
 public:
  explicit KernelWriter(graph::Graph& graph) : graph_(&graph) {}

  /// The model's nodes that the following kernels stand for, besides those of their operands.
  void set_sources(std::vector<std::string> sources) { sources_ = std::move(sources); }

  graph::Value* kernel(graph::Type type, std::vector<graph::Stage> stages,
                       const std::vector<Lazy>& operands);
  /// A kernel of one dense stage that stores what `anchor` computes.
  graph::Value* anchored(const graph::Type& type, graph::Anchor anchor,
                         const std::vector<Lazy>& operands);

  /// A new dense buffer that holds `x`.
  graph::Value* copy(const Lazy& x);
  /// `x` as a plain load, computed into a buffer if it is anything else.
  Lazy in_memory(const Lazy& x);
  /// `x` as a plain load of consecutive elements.
  Lazy contiguous(const Lazy& x);
  Lazy reshape(const Lazy& x, const graph::Dims& shape);

 private:
  graph::Graph* graph_;
  std::vector<std::string> sources_;
};

/// The stage that stores `x` at `store`, with its loops in `order`.
graph::Stage map_stage(const Lazy& x, const graph::Access& store, std::span<const int> order);

}  // namespace ingot::passes
