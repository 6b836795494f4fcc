// A depthwise convolution or a pooling does little with each element, so its time goes on moving
// images through memory. Chained to its neighbours, it finds its input in the nearest cache.
#include <algorithm>
#include <unordered_set>

#include "graph/fold.h"
#include "graph/kernel.h"
#include "graph/rewrite.h"
#include "passes/kernel_edits.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

constexpr double kTypicalExtent = 224;

template <typename Kind>
const Stage* only_stage(const Node& node) {
  const Stage* stage = graph::only_stage(&node);
  return stage != nullptr && std::holds_alternative<Kind>(stage->anchor) ? stage : nullptr;
}

bool is_float_constant(const Operand& weights) {
  return known_tensor(weights.buffer) != nullptr && weights.buffer->dtype == DType::kFloat32 &&
         weights.access.offset.constant() && constant_shape(weights.access.strides);
}

bool is_float_image(const Patches& patches) {
  return patches.x.buffer->dtype == DType::kFloat32 && patches.window.size() == 2;
}

std::int64_t depth_of(const Patches& patches) {
  return patches.window[0].size * patches.window[1].size * patches.shape.back().offset();
}

// Whether a tile of the convolution is one pass over its weights, with no padding to mind.
bool is_simple_convolution(const Stage& stage) {
  constexpr std::int64_t kDeepest = 1024;
  const auto& [patches, weights] = std::get<ConvAnchor>(stage.anchor);
  if (!is_float_image(patches) || !is_float_constant(weights) || stage.shape[1] != 1) return false;
  for (std::size_t i = 0; i < patches.window.size(); ++i) {
    const WindowAxis& axis = patches.window[i];
    if (axis.dilation != 1 || axis.pad_before != 0 ||
        !always_at_most(axis.reach(patches.output[i]), patches.shape[i + 1])) {
      return false;
    }
  }
  return depth_of(patches) > 0 && depth_of(patches) <= kDeepest;
}

bool can_start_chain(const Stage& stage) {
  // With more channels, a 3x3 window is better left to Winograd's method.
  constexpr std::int64_t kFewChannels = 16;
  const Patches& patches = std::get<ConvAnchor>(stage.anchor).patches;
  if (!is_simple_convolution(stage)) return false;
  const std::int64_t channels = patches.shape.back().offset();
  return channels < kFewChannels || depth_of(patches) == channels;
}

bool can_end_chain(const Stage& stage) {
  const Patches& patches = std::get<ConvAnchor>(stage.anchor).patches;
  return is_simple_convolution(stage) &&
         patches.output == Dims{patches.shape[1], patches.shape[2]} &&
         std::ranges::all_of(patches.window,
                             [](const WindowAxis& axis) { return axis == WindowAxis{}; });
}

bool can_be_chained(const ChannelwiseAnchor& anchor) {
  constexpr std::int64_t kWidestWindow = 7;
  // A tile is part of one row, and needs this many pixels to keep the multipliers busy.
  constexpr double kShortestRow = 4;
  const auto is_compact = [](const WindowAxis& axis) {
    const std::int64_t padding = axis.pad_before.constant().value_or(-1);
    return axis.size <= kWidestWindow && axis.stride <= axis.size && axis.dilation == 1 &&
           padding >= 0 && padding < axis.size;
  };
  const Patches& patches = anchor.patches;
  return is_float_image(patches) && std::ranges::all_of(patches.window, is_compact) &&
         (!anchor.weights || is_float_constant(*anchor.weights)) &&
         patches.shape[2].estimate(kTypicalExtent) >= kShortestRow;
}

// The third link needs all the channels of a row, so threads must then share out rows, and each
// computes some again and reads every weight. That pays only for an image that crowds the cache.
bool is_large(const Dims& image) {
  constexpr double kManyElements = 1 << 17;
  return product(std::span(image).subspan(1)).estimate(kTypicalExtent) >= kManyElements;
}

// The shape of the image that a convolution or a chain of two links gives.
Dims image_of(const Stage& stage) {
  const auto* conv = std::get_if<ConvAnchor>(&stage.anchor);
  if (conv == nullptr) return stage.shape;
  return joined(joined({conv->patches.shape[0]}, conv->patches.output), {stage.shape[2]});
}

Operand& input_of(Stage& stage) {
  if (auto* conv = std::get_if<ConvAnchor>(&stage.anchor)) return conv->patches.x;
  return std::get<ChannelwiseAnchor>(stage.anchor).patches.x;
}

// `consumer` as a further link after `producer`, which may be a chain already.
Stage chained(const Stage& producer, const Stage& consumer) {
  ChainAnchor chain{{producer}, {}};
  if (const auto* earlier = std::get_if<ChainAnchor>(&producer.anchor)) {
    chain = *earlier;
    chain.links.back().body = producer.body;
  }
  Stage& link = chain.links.emplace_back(consumer);
  link.body = Body::anchor(DType::kFloat32);
  Value*& image = input_of(link).buffer;
  image = chain.between.emplace_back(std::make_shared<Value>(Value{image->type()})).get();
  return {consumer.shape, std::move(chain), consumer.body, consumer.store};
}

class Chainer {
 public:
  explicit Chainer(const Graph& main) : uses_(count_uses(main)) {}

  void visit(Graph& graph) {
    std::unordered_set<const Node*> local;
    for (const auto& node : graph.nodes) {
      for (Graph& region : node->regions) visit(region);
      local.insert(node.get());
    }
    // Pairs first, so that a convolution between two windows joins the later one.
    for (const auto& node : graph.nodes) {
      const Stage* stage = only_stage<ChannelwiseAnchor>(*node);
      if (stage == nullptr) continue;
      const auto& anchor = std::get<ChannelwiseAnchor>(stage->anchor);
      const Stage* first = feeder<ConvAnchor>(*stage, anchor.patches, local);
      if (first != nullptr && can_start_chain(*first) && can_be_chained(anchor)) {
        local.erase(anchor.patches.x.buffer->producer);
        join(*node, *anchor.patches.x.buffer->producer, chained(*first, *stage));
      }
    }
    for (const auto& node : graph.nodes) {
      const Stage* stage = only_stage<ConvAnchor>(*node);
      if (stage == nullptr || !local.contains(node.get()) || !can_end_chain(*stage)) continue;
      const Patches& patches = std::get<ConvAnchor>(stage->anchor).patches;
      const Stage* pair = feeder<ChainAnchor>(*stage, patches, local);
      if (pair != nullptr && std::get<ChainAnchor>(pair->anchor).links.size() == 2 &&
          is_large(patches.shape)) {
        join(*node, *patches.x.buffer->producer, chained(*pair, *stage));
      }
    }
  }

 private:
  // The stage of one of `candidates` that writes just the image that `patches` read, for them only.
  template <typename Kind>
  const Stage* feeder(const Stage& reader, const Patches& patches,
                      const std::unordered_set<const Node*>& candidates) const {
    const Value* image = patches.x.buffer;
    const auto loads_image = [&](const Term& term) { return term.operand.buffer == image; };
    if (!candidates.contains(image->producer) || uses_.at(image) != 1 ||
        patches.x.access.offset != 0 || std::ranges::any_of(reader.body.terms, loads_image)) {
      return nullptr;
    }
    const Stage* stage = only_stage<Kind>(*image->producer);
    const bool fits = stage != nullptr && image_of(*stage) == patches.shape &&
                      stage->store.offset == 0 && stage->store.is_contiguous(stage->shape);
    return fits ? stage : nullptr;
  }

  static void join(Node& node, Node& producer, Stage stage) {
    merge_sources(producer.sources, node.sources);
    node.sources = producer.sources;
    set_kernel(node, {{std::move(stage)}});
  }

  std::unordered_map<const Value*, int> uses_;
};

}  // namespace

void chain_convolutions(Module& module) { Chainer(module.main).visit(module.main); }

}  // namespace ingot::passes
