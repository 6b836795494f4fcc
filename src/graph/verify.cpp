#include "graph/verify.h"

#include <algorithm>
#include <unordered_set>

#include "core/fail.h"
#include "graph/kernel.h"

namespace ingot::graph {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& main) {
    for (const auto& parameter : main.parameters) define(parameter->shape);
    check(main);
  }

 private:
  void expect(bool holds, std::string_view rule) const {
    if (!holds) fail(Code::kInternal, "the IR for {} is broken: {}", source_, rule);
  }

  void define(const Dims& dims) {
    for (const Dim& dim : dims) dim.collect_symbols(symbols_);
  }

  void check_defined(const Dims& dims) const {
    for (const Dim& dim : dims) {
      expect(only_mentions(dim, symbols_), "a symbol is used outside its scope");
    }
  }

  void check_defined(const std::vector<Value*>& values) const {
    expect(std::ranges::all_of(values, [&](const Value* value) { return values_.contains(value); }),
           "a value is used outside its scope");
  }

  void check_types(const Node& node) const {
    const auto same_shape = [&](std::size_t first, const Value* like) {
      expect(
          std::all_of(node.inputs.begin() + static_cast<std::ptrdiff_t>(first), node.inputs.end(),
                      [&](const Value* input) { return input->shape == like->shape; }),
          "operands differ in shape");
    };
    if (const auto* elementwise = node.as<Elementwise>()) {
      expect(node.inputs.size() == arity(elementwise->fn), "wrong number of operands");
      expect(accepts(elementwise->fn, node.inputs.back()->dtype), "wrong dtype");
      expect(elementwise->fn != Fn::kBitCast ||
                 size_of(node.inputs[0]->dtype) == size_of(node.output()->dtype),
             "a bit cast changes the width");
      same_shape(0, node.output());
    } else if (node.as<Gather>() != nullptr) {
      same_shape(1, node.output());
    } else if (node.as<Scatter>() != nullptr) {
      same_shape(2, node.inputs[1]);
    } else if (const auto* view = node.as<View>()) {
      expect(view->axes.size() == node.inputs[0]->shape.size(), "a view misses an axis");
      for (const View::Axis& axis : view->axes) {
        expect(axis.follows < node.output()->rank(), "a view follows no axis");
        check_defined(Dims{axis.start, axis.step});
      }
    } else if (const auto* fused = node.as<Fused>()) {
      expect(buffers_of(*fused->kernel) == node.inputs,
             "a kernel reads more or less than its inputs");
      for (const Stage& stage : fused->kernel->stages) {
        expect(stage.body.dtype() == node.output()->dtype, "a stage stores the wrong dtype");
        expect(stage.store.strides.size() == stage.shape.size(), "a store has the wrong rank");
      }
    }
  }

  void check(const Graph& graph) {
    std::vector<const Value*> local;
    const std::set<std::string> outer_symbols = symbols_;
    const auto add = [&](const std::vector<std::unique_ptr<Value>>& values) {
      for (const auto& value : values) {
        check_defined(value->shape);
        values_.insert(local.emplace_back(value.get()));
      }
    };
    add(graph.parameters);
    for (const auto& node : graph.nodes) {
      source_ = node->source();
      check_defined(node->inputs);
      check_types(*node);
      define(node->symbols);
      for (const Graph& region : node->regions) check(region);
      add(node->outputs);
    }
    check_defined(graph.results);
    for (const Value* value : local) values_.erase(value);
    symbols_ = outer_symbols;
  }

  std::string source_ = "the inputs";
  std::unordered_set<const Value*> values_;
  std::set<std::string> symbols_;
};

}  // namespace

void verify(const Module& module) { const Verifier verifier(module.main); }

}  // namespace ingot::graph
