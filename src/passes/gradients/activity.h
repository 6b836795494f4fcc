// Which values a gradient passes through.
#pragma once

#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace ingot::passes::gradients {

using ValueSet = std::unordered_set<const graph::Value*>;

/// What each value of a graph and its regions is made from. It borrows the graph.
class Dependencies {
 public:
  explicit Dependencies(const graph::Graph& graph);

  /// The values on the paths from `sources` to `sink` that have a slope all the way.
  [[nodiscard]] ValueSet between(std::span<graph::Value* const> sources,
                                 const graph::Value* sink) const;
  /// The first node at which a path from `source` to `sink` loses its slope, or null.
  [[nodiscard]] const graph::Node* obstacle(const graph::Value* source,
                                            const graph::Value* sink) const;

 private:
  struct Edge {
    const graph::Value* from;
    const graph::Value* to;
    const graph::Node* node;
    bool has_slope;  ///< False if `to` follows `from` only in steps.
  };
  enum class Direction : std::uint8_t { kForward, kBackward };
  enum class Follow : std::uint8_t { kSlopes, kAll };

  void add_edges(const graph::Node& node);
  [[nodiscard]] ValueSet reach(std::vector<const graph::Value*> pending, Direction direction,
                               Follow follow) const;

  std::vector<Edge> edges_;
};

/// What the rules need to know of the forward graph as a whole.
class Activity {
 public:
  Activity(const graph::Graph& graph, const graph::Value* loss,
           std::span<graph::Value* const> weights);

  /// Whether `value` varies with a weight, and the loss with it.
  [[nodiscard]] bool is_active(const graph::Value* value) const { return active_.contains(value); }
  /// Whether `value` is a step within a formula of one variable, such as GELU. Computing it again
  /// from that variable costs less than splitting the formula's kernel to store it.
  [[nodiscard]] bool is_transient(const graph::Value* value) const {
    return transient_.contains(value);
  }

 private:
  ValueSet active_;
  ValueSet transient_;
};

}  // namespace ingot::passes::gradients
