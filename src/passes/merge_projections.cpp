// The queries, keys and values of an attention are mostly products of one matrix with three
// weights. As one product they make the threads wait for each other once, and share out more
// evenly. Other products stay apart, since slices of one cannot have epilogues of their own.
#include <algorithm>

#include "graph/rewrite.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;
using Group = std::vector<const Node*>;

const Value* before_reshaping(const Value* value) {
  return produced_by<Reshape>(value) == nullptr ? value : value->producer->inputs.front();
}

bool share_left(const Node& a, const Node& b) {
  return before_reshaping(a.inputs[0]) == before_reshaping(b.inputs[0]) &&
         a.inputs[0]->shape == b.inputs[0]->shape;
}

class Finder {
 public:
  explicit Finder(const Graph& main) : uses_(count_uses(main)) {
    for_each_node(main, [&](const Node& node) {
      for (const Value* input : node.inputs) last_reader_[input] = &node;
    });
    visit(main);
  }

  // By their first nodes.
  std::unordered_map<const Node*, Group> take() { return std::move(groups_); }

 private:
  void visit(const Graph& graph) {
    std::vector<Group*> open;
    for (const auto& node : graph.nodes) {
      for (const Graph& region : node->regions) visit(region);
      // The projections for later layers would only be kept in memory longer.
      if (node->as<Softmax>() != nullptr) open.clear();
      if (!is_projection(*node)) continue;
      const auto found = std::ranges::find_if(
          open, [&](const Group* group) { return share_left(*group->front(), *node); });
      Group* group = found != open.end() ? *found : open.emplace_back(&groups_[node.get()]);
      group->push_back(node.get());
    }
  }

  // Weights that have other uses would be stored twice.
  [[nodiscard]] bool is_projection(const Node& node) const {
    if (node.as<MatMul>() == nullptr) return false;
    const Value* weights = node.inputs[1];
    return weights->rank() == 2 && weights->dtype == DType::kFloat32 &&
           known_tensor(weights) != nullptr && known_count(*weights) > kSmallTensor &&
           uses_.at(weights) == 1 && feeds_batched_product(node.output());
  }

  [[nodiscard]] bool feeds_batched_product(const Value* value) const {
    while (uses_.at(value) == 1 && last_reader_.contains(value)) {
      const Node& reader = *last_reader_.at(value);
      if (reader.as<MatMul>() != nullptr) return value->rank() > 2;
      if (reader.as<Elementwise>() == nullptr && reader.as<View>() == nullptr &&
          reader.as<Reshape>() == nullptr) {
        break;
      }
      value = reader.output();
    }
    return false;
  }

  std::unordered_map<const Value*, int> uses_;
  std::unordered_map<const Value*, const Node*> last_reader_;
  std::unordered_map<const Node*, Group> groups_;
};

// Frees the weights that it joins, so that the model is never in memory twice.
Tensor side_by_side(const Group& group) {
  const std::int64_t depth = group.front()->inputs[1]->shape[0].offset();
  std::int64_t width = 0;
  for (const Node* node : group) width += node->output()->shape[1].offset();
  Tensor all(DType::kFloat32, {depth, width});
  std::byte* to = all.data();
  for (std::int64_t row = 0; row < depth; ++row) {
    for (const Node* node : group) {
      const Tensor from = known_tensor(node->inputs[1])->rows(row, 1);
      to = std::copy_n(from.data(), from.byte_size(), to);
    }
  }
  for (const Node* node : group) node->inputs[1]->producer->op = Constant{};
  return all;
}

}  // namespace

void merge_projections(Module& module) {
  const auto groups = Finder(module.main).take();
  std::unordered_map<const Node*, Value*> slices;
  rewrite(module, [&](Builder& builder, const Node& node) {
    if (const auto found = groups.find(&node); found != groups.end() && found->second.size() > 1) {
      const Group& group = found->second;
      std::vector<std::string> sources;
      for (const Node* member : group) merge_sources(sources, member->sources);
      builder.set_sources(sources);
      Value* all = builder.matmul(node.inputs[0], builder.constant(side_by_side(group)));
      Dim start = 0;
      for (const Node* member : group) {
        const Dim& width = member->output()->shape[1];
        slices[member] = builder.slice(all, 1, start, width);
        start = start + width;
      }
    }
    return slices.contains(&node) ? slices.at(&node) : nullptr;
  });
}

}  // namespace ingot::passes
