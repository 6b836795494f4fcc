#include "graph/graph.h"

namespace ingot::graph {

Value* Graph::add_parameter(Type type) {
  return parameters.emplace_back(std::make_unique<Value>(Value{std::move(type), nullptr})).get();
}

Value* Node::add_output(Type type) {
  return outputs.emplace_back(std::make_unique<Value>(Value{std::move(type), this})).get();
}

std::string Node::source() const { return sources.empty() ? "the model" : sources.front(); }

Dim Symbols::named(const std::string& name) {
  named_.insert(name);
  return Dim::symbol(name);
}

Dim Symbols::fresh(Bounds bounds) {
  std::string name;
  do {
    name = "n" + std::to_string(next_++);
  } while (named_.contains(name));
  return Dim::symbol(name, bounds);
}

}  // namespace ingot::graph
