// A classifier reads one token of its last layer, which then need not compute the others. This
// walks back from each slice to find the values of which only that part is wanted, and builds them
// anew.
#include <algorithm>
#include <ranges>

#include "graph/memory_plan.h"
#include "graph/rewrite.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

// With `axis` taken as [outer, extent, inner], `count` positions of the middle from `start`.
// They are inside it whatever the sizes, since the check on the slice may come too late.
struct Part {
  int axis;
  Dim extent;
  Dim inner;
  Dim start;
  Dim count;
  bool operator==(const Part&) const = default;

  [[nodiscard]] Part on(int other_axis) const { return {other_axis, extent, inner, start, count}; }
  [[nodiscard]] Dim outer(const Dims& shape) const {
    return exact_div(shape[axis], extent * inner).value();
  }
  [[nodiscard]] Dims of(Dims shape) const {
    shape[axis] = outer(shape) * count * inner;
    return shape;
  }
};

// For each input of a node; nothing stands for all of it.
using Parts = std::vector<std::optional<Part>>;

Dim stride_of(const Dims& shape, int axis) { return product(std::span(shape).subspan(axis + 1)); }

std::optional<Parts> through_reshape(const Part& part, const Dims& from, const Dims& to) {
  for (int axis = static_cast<int>(from.size()); axis-- > 0;) {
    const auto inner = exact_div(part.inner * stride_of(to, part.axis), stride_of(from, axis));
    if (inner && exact_div(from[axis], part.extent * *inner)) {
      return Parts{Part{axis, part.extent, *inner, part.start, part.count}};
    }
  }
  return {};
}

std::optional<Parts> through_view(const Part& part, const View& view, const Dims& from,
                                  const Dims& to) {
  std::optional<Part> found;
  for (int axis = 0; axis < from.size(); ++axis) {
    if (view.axes[axis].follows != part.axis) continue;
    if (found || view.axes[axis] != View::Axis{part.axis} || from[axis] != to[part.axis]) return {};
    found = part.on(axis);
  }
  return Parts{found};
}

// What it takes to compute only `part` of the node's output, if that can be done.
std::optional<Parts> needs_of(const Node& node, const Part& part) {
  const auto is_empty = [](const Value* value) { return product(value->shape) == 0; };
  if (std::ranges::any_of(node.inputs, is_empty) || is_empty(node.output())) return {};
  const Dims& shape = node.output()->shape;
  const int last = node.output()->rank() - 1;
  if (node.as<Reshape>() != nullptr) return through_reshape(part, node.inputs[0]->shape, shape);
  if (const auto* view = node.as<View>()) {
    return through_view(part, *view, node.inputs[0]->shape, shape);
  }
  if (node.as<MatMul>() != nullptr && part.axis == last - 1) return Parts{part, std::nullopt};
  const auto* softmax = node.as<Softmax>();
  const bool works_by_rows = node.as<MatMul>() != nullptr || node.as<Normalize>() != nullptr;
  if (node.as<Elementwise>() != nullptr || (works_by_rows && part.axis != last) ||
      (softmax != nullptr && part.axis != softmax->axis)) {
    return Parts(node.inputs.size(), part);
  }
  return {};
}

Value* sliced(Builder& builder, Value* x, const Part& part) {
  const Dims shape = part.of(x->shape);
  if (x->shape[part.axis] == part.extent)
    return builder.slice(x, part.axis, part.start, part.count);
  const Dims apart = {product(std::span(x->shape).first(part.axis)) * part.outer(x->shape),
                      part.extent, part.inner * stride_of(x->shape, part.axis)};
  return builder.reshape(builder.slice(builder.reshape(x, apart), 1, part.start, part.count),
                         shape);
}

class Hoister {
 public:
  explicit Hoister(const Module& module) : known_early_(input_symbols(module)) {
    visit(module.main);
  }

  Value* rebuild(Builder& builder, const Node& node) {
    if (const auto plan = plans_.find(&node); plan != plans_.end()) {
      build_part(builder, node, plan->second);
      return nullptr;
    }
    const auto part = slice_taken_by(node);
    const auto built = part ? built_.find(node.inputs[0]) : built_.end();
    if (built == built_.end() || !built->second.saves_work) return nullptr;
    View view = *node.as<View>();
    view.axes[part->axis].start = 0;
    return builder.view(built->second.value, view, node.output()->shape);
  }

 private:
  struct Built {
    Value* value;
    bool saves_work;  // Fusion alone sees to it that maps compute only what is read.
  };

  [[nodiscard]] std::optional<Part> slice_taken_by(const Node& node) const {
    const auto* view = node.as<View>();
    for (int axis = 0; view != nullptr && axis < view->axes.size(); ++axis) {
      const auto& [follows, start, step] = view->axes[axis];
      const Dim& extent = node.inputs[0]->shape[axis];
      const Dim count = follows == View::kFixed ? 1 : node.output()->shape[follows];
      const bool is_short = always_at_most(count, 1) || (count.constant() && step == 1);
      if (!is_short || always_at_most(extent, count) || !only_mentions(start, known_early_) ||
          !only_mentions(count, known_early_)) {
        continue;
      }
      const Dim first = min(max(start, 0), extent);
      return Part{axis, extent, 1, first, max(min(count, extent - first), 0)};
    }
    return {};
  }

  void want(const Value* value, const std::optional<Part>& part) {
    std::optional<Part>& wanted = wanted_.try_emplace(value, part).first->second;
    if (wanted != part) wanted.reset();
  }

  void visit(const Graph& graph) {
    for (const Value* result : graph.results) want(result, {});
    for (const auto& node : std::views::reverse(graph.nodes)) {
      for (const Graph& region : node->regions) visit(region);
      const auto part = node->outputs.size() == 1 ? wanted_[node->output()] : std::nullopt;
      const auto needs = part ? needs_of(*node, *part) : std::nullopt;
      if (needs) plans_.emplace(node.get(), *needs);
      for (std::size_t i = 0; i < node->inputs.size(); ++i) {
        want(node->inputs[i], needs ? (*needs)[i] : slice_taken_by(*node));
      }
    }
  }

  void build_part(Builder& builder, const Node& node, const Parts& needs) {
    const bool is_map = node.as<Elementwise>() != nullptr || node.as<View>() != nullptr ||
                        node.as<Reshape>() != nullptr;
    bool saves_work = !is_map;
    std::vector<Value*> inputs = node.inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (const auto built = built_.find(inputs[i]); built != built_.end()) {
        inputs[i] = built->second.value;
        saves_work |= built->second.saves_work;
      } else if (const auto& part = needs[i]) {
        inputs[i] = sliced(builder, inputs[i], *part);
      }
    }
    const Value* whole = node.output();
    const Type type{whole->dtype, wanted_.at(whole).value().of(whole->shape)};
    built_[whole] = {builder.add(node.op, inputs, type), saves_work};
  }

  std::set<std::string> known_early_;
  std::unordered_map<const Value*, std::optional<Part>> wanted_;
  std::unordered_map<const Node*, Parts> plans_;
  std::unordered_map<const Value*, Built> built_;
};

}  // namespace

void hoist_slices(Module& module) {
  Hoister hoister(module);
  rewrite(module,
          [&](Builder& builder, const Node& node) { return hoister.rebuild(builder, node); });
}

}  // namespace ingot::passes
