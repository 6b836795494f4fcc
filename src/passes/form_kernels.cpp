// Walks the primitives in order, keeping each result as a Lazy for as long as only one kernel will
// want it. Views then cost nothing, and elementwise chains become one body.
#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "core/fail.h"
#include "graph/fold.h"
#include "graph/rewrite.h"
#include "passes/lowering.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

bool stays_lazy(const Node& node) {
  return node.as<Elementwise>() != nullptr || node.as<View>() != nullptr ||
         node.as<Reshape>() != nullptr || node.as<Gather>() != nullptr;
}

// Finds the values that more than one kernel would compute if they were left lazy.
class SharedValues {
 public:
  explicit SharedValues(const Graph& main) { visit(main); }
  [[nodiscard]] bool contains(const Value* value) const { return shared_.contains(value); }

 private:
  struct Consumer {
    const Graph* graph;
    const Node* root;        // The node that will make the kernel; null for the graph's results.
    std::size_t result = 0;  // Which of those, since each gets a kernel.
    bool operator==(const Consumer&) const = default;
  };

  void use(const Value* value, const Consumer& consumer) {
    if (consumers_.try_emplace(value, consumer).first->second != consumer) shared_.insert(value);
  }

  void visit(const Graph& graph) {
    for (std::size_t i = 0; i < graph.results.size(); ++i)
      use(graph.results[i], {&graph, nullptr, i});
    for (const auto& node : std::views::reverse(graph.nodes)) {
      for (const Graph& region : node->regions) visit(region);
      Consumer consumer{&graph, node.get()};
      if (stays_lazy(*node)) {
        // A loop must not compute again, in each iteration, what comes from outside it.
        if (consumers_.at(node->output()).graph != &graph) shared_.insert(node->output());
        if (!contains(node->output())) consumer = consumers_.at(node->output());
      }
      for (const Value* input : node->inputs) {
        // A gather reads its data from memory, whichever kernel the gather itself joins.
        const bool is_data = node->as<Gather>() != nullptr && input == node->inputs.front();
        use(input, is_data ? Consumer{&graph, node.get()} : consumer);
      }
    }
  }

  std::unordered_map<const Value*, Consumer> consumers_;
  std::unordered_set<const Value*> shared_;
};

class KernelFormer {
 public:
  KernelFormer(const Graph& main, bool fuse) : main_(main), shared_(main), fuse_(fuse) {}

  void visit(Graph& graph) {
    for (const auto& parameter : graph.parameters) {
      lazy_[parameter.get()] = Lazy::stored(parameter.get());
    }
    // The program's results are stored as soon as they are known, while their operands are in
    // cache, and so that those need not be kept.
    std::unordered_map<const Value*, std::vector<std::size_t>> early;
    for (std::size_t i = 0; &graph == &main_ && i < graph.results.size(); ++i) {
      early[graph.results[i]].push_back(i);
    }
    std::vector<Value*> results(graph.results.size());
    KernelWriter out(graph);
    for (auto& node : std::exchange(graph.nodes, {})) {
      out.set_sources(node->sources);
      if (node->outputs.empty() || !node->regions.empty() || node->as<Constant>() != nullptr) {
        keep(*node, out);
        graph.nodes.push_back(std::move(node));
        continue;
      }
      const Value* value = node->output();
      lazy_[value] = lower_node(*node, out);
      spent_.push_back(std::move(node));
      for (const std::size_t i : early[value]) results[i] = as_result(value, graph, out);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i] == nullptr) results[i] = as_result(graph.results[i], graph, out);
    }
    graph.results = std::move(results);
  }

 private:
  // Each result needs a kernel of its own in its graph.
  Value* as_result(const Value* value, const Graph& graph, KernelWriter& out) {
    const Lazy& x = lazy_.at(value);
    const Operand* stored = x.body.as_operand();
    const bool is_whole = stored != nullptr && stored->buffer->shape == x.shape &&
                          stored->access.offset == 0 && stored->access.is_contiguous(x.shape);
    const auto makes_it = [&](const auto& node) {
      return node.get() == stored->buffer->producer && node->template as<Fused>() != nullptr;
    };
    if (is_whole && std::ranges::any_of(std::views::reverse(graph.nodes), makes_it) &&
        claimed_.insert(stored->buffer).second) {
      return stored->buffer;
    }
    out.set_sources({});
    return out.copy(x);
  }

  // For the nodes that outlive this pass.
  void keep(Node& node, KernelWriter& out) {
    for (Value*& input : node.inputs) input = out.copy(lazy_.at(input));
    for (Graph& region : node.regions) visit(region);
    for (const auto& output : node.outputs) {
      const auto splat = known_splat_scalar(output.get());
      lazy_[output.get()] =
          splat ? Lazy{output->shape, Body::literal(*splat)} : Lazy::stored(output.get());
    }
  }

  Lazy lower_node(const Node& node, KernelWriter& out) {
    Lowering at{out, node, {}};
    for (const Value* input : node.inputs) at.inputs.push_back(lazy_.at(input));
    Lazy result = std::visit(
        [&](const auto& op) -> Lazy {
          if constexpr (requires { lower_op(op, at); }) return lower_op(op, at);
          fail(Code::kInternal, "{} has no lowering", node.source());
        },
        node.op);
    if (result.is_free()) return result;
    merge_sources(result.sources, node.sources);
    return !fuse_ || shared_.contains(node.output()) ? out.in_memory(result) : result;
  }

  const Graph& main_;
  SharedValues shared_;
  bool fuse_;
  std::unordered_map<const Value*, Lazy> lazy_;
  std::unordered_set<const Value*> claimed_;  // As results.
  std::vector<std::unique_ptr<Node>> spent_;  // Their outputs are still keys of `lazy_`.
};

}  // namespace

void form_kernels(Module& module, const Switches& switches) {
  KernelFormer(module.main, switches.fuse).visit(module.main);
}

}  // namespace ingot::passes
