// The IR: nodes in execution order, over immutable values. Use a Module from one thread at a time.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "graph/dim.h"
#include "graph/ops.h"
#include "ingot/labels.h"

namespace ingot::graph {

struct Node;

struct Type {
  DType dtype = DType::kFloat32;
  Dims shape;
  bool operator==(const Type&) const = default;
};

/// A tensor, owned by the node that produces it or the graph that takes it.
struct Value : Type {
  Node* producer = nullptr;  ///< Null for a parameter.

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] const Type& type() const { return *this; }
};

/// A model's body, or a region of a node. A region may use the values that precede its node.
struct Graph {
  std::vector<std::unique_ptr<Value>> parameters;
  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<Value*> results;

  Value* add_parameter(Type type);
};

struct Node {
  Op op;
  std::vector<Value*> inputs;
  std::vector<std::unique_ptr<Value>> outputs;
  std::vector<Graph> regions;
  /// The symbols that get their values when this node runs.
  Dims symbols;
  /// The model's nodes that this one stands for, such as "Conv 'stem'".
  std::vector<std::string> sources;

  Value* add_output(Type type);
  [[nodiscard]] Value* output() const { return outputs.front().get(); }
  /// For messages: the first of `sources`.
  [[nodiscard]] std::string source() const;

  template <typename T>
  [[nodiscard]] const T* as() const {
    return std::get_if<T>(&op);
  }
};

/// The op that produces `value`, if it is a `T`.
template <typename T>
const T* produced_by(const Value* value) {
  return value->producer == nullptr ? nullptr : value->producer->as<T>();
}

/// Hands out symbols with distinct names.
class Symbols {
 public:
  /// A free dimension that the model names. The same name gives the same symbol.
  /// Declare all of these before the first call of fresh().
  Dim named(const std::string& name);
  /// A new symbol, which signatures show as unnamed.
  Dim fresh(Bounds bounds = kExtentBounds);
  [[nodiscard]] bool is_named(const std::string& name) const { return named_.contains(name); }

 private:
  std::set<std::string> named_;
  int next_ = 0;
};

struct OutputLabels {
  Labels labels;
  /// If set, the output is int64 and each element stands for the string at that position. If not,
  /// the labels name the positions along its last axis.
  bool name_elements = false;
};

/// A whole model. Each extent of a parameter of `main` is a constant or a lone symbol.
struct Module {
  Graph main;
  std::vector<std::string> input_names;               ///< One for each parameter of `main`.
  std::vector<std::string> output_names;              ///< One for each of its results.
  std::map<std::size_t, OutputLabels> output_labels;  ///< By the result's position.
  Symbols symbols;
};

/// Calls `visit` for each node in order, and after it for the nodes of its regions.
template <typename Visit>
void for_each_node(const Graph& graph, const Visit& visit) {
  for (const auto& node : graph.nodes) {
    visit(*node);
    for (const Graph& region : node->regions) for_each_node(region, visit);
  }
}

}  // namespace ingot::graph
