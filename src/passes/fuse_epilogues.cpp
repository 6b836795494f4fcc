#include <algorithm>

#include "graph/kernel.h"
#include "graph/rewrite.h"
#include "passes/kernel_edits.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

// `producer` with `consumer` as its epilogue, if that reads each element of `buffer` just once.
std::optional<Stage> join(const Stage& producer, const Value* buffer, const Stage& consumer) {
  const Access* read = only_read(consumer.body, buffer);
  if (read == nullptr || !producer.store.is_contiguous(producer.shape) ||
      product(consumer.shape) != product(producer.shape)) {
    return {};
  }
  const std::vector<int> order = read->memory_order(consumer.shape);
  const Dims shape = permuted(consumer.shape, order);
  if (!read->transposed(order).is_contiguous(shape)) return {};
  const auto body = consumer.body.transposed(order).reshaped(shape, producer.shape);
  const auto store = consumer.store.transposed(order).reshaped(shape, producer.shape);
  if (!body || !store) return {};
  // Scattered stores would cost the producer more than the consumer's pass does.
  if (!producer.shape.empty() && producer.shape.back() != 1 && store->strides.back() != 1)
    return {};

  auto both = substituted(*body, buffer, producer.body);
  if (!both) return {};

  Stage stage = producer;
  stage.store = *store;
  stage.body = std::move(*both);
  return stage;
}

void visit(Graph& graph, const std::unordered_map<const Value*, int>& uses) {
  // The outputs of this graph's anchored kernels, numbered in the order of their anchors.
  std::unordered_map<const Value*, std::size_t> anchored;
  for (const auto& node : graph.nodes) {
    for (Graph& region : node->regions) visit(region, uses);
    const Stage* stage = only_stage(node.get());
    if (stage == nullptr) continue;
    if (!std::holds_alternative<std::monostate>(stage->anchor)) {
      anchored.emplace(node->output(), anchored.size());
      continue;
    }
    std::vector<Value*> candidates = node->inputs;
    std::erase_if(candidates, [&](const Value* input) {
      return !anchored.contains(input) || uses.at(input) != 1;
    });
    // The latest producer first: it then does not have to wait for the others.
    std::ranges::sort(candidates, std::greater(),
                      [&](const Value* input) { return anchored.at(input); });
    for (const Value* buffer : candidates) {
      Node& producer = *buffer->producer;
      auto joined = join(*only_stage(&producer), buffer, *stage);
      if (!joined) continue;
      if (stage->body.as_operand() == nullptr) merge_sources(producer.sources, node->sources);
      node->sources = producer.sources;
      set_kernel(*node, {{std::move(*joined)}});
      anchored.emplace(node->output(), anchored.at(buffer));
      break;
    }
  }
}

}  // namespace

void fuse_epilogues(Module& module) { visit(module.main, count_uses(module.main)); }

}  // namespace ingot::passes
