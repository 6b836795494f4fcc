#include "compiler/traffic.h"

#include <algorithm>

#include "core/overloaded.h"
#include "graph/memory_plan.h"

namespace ingot::compiler {
namespace {

using namespace graph;

// For each axis of a shape, whether something changes along it.
using Axes = std::vector<bool>;

Axes moving_axes(const Access& access) {
  Axes axes;
  for (const Dim& stride : access.strides) axes.push_back(stride != 0);
  return axes;
}

Dim positions(const Dims& shape, const Axes& axes) {
  Dim count = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes.at(axis)) count = count * shape[axis];
  }
  return count;
}

class Reads {
 public:
  void add(const Stage& stage) {
    const Dims& shape = stage.shape;
    std::visit(Overloaded{
                   [](const std::monostate&) {},
                   [&](const ReduceAnchor& op) { add(op.input, joined(shape, op.extents)); },
                   [&](const RowAnchor& op) { add(op.input, shape); },
                   [&](const MatMulAnchor& op) {
                     Dims left = shape;
                     Dims right = shape;
                     left.end()[-1] = right.end()[-2] = op.depth;
                     add(op.a, positions(left, moving_axes(op.a.access)));
                     add(op.b, positions(right, moving_axes(op.b.access)));
                   },
                   [&](const AttentionAnchor& op) {
                     Dims all = shape;
                     all.insert(all.end() - 1, op.length);
                     add(op.values, all);
                     all.back() = op.depth;
                     for (const Body* body : {&op.queries, &op.keys, &op.scores, &op.weights}) {
                       add(*body, all);
                     }
                   },
                   [&](const ConvAnchor& op) { add(op.patches, op.weights, /*filters=*/shape[2]); },
                   [&](const ChannelwiseAnchor& op) { add(op.patches, op.weights, /*filters=*/1); },
                   [&](const ChainAnchor& op) {
                     for (const Stage& link : op.links) add(link);
                   },
                   [&](const ScatterAnchor& op) {
                     for (const Body& index : op.indices) add(index, shape);
                   },
                   [&](const CompactAnchor& op) { add(op.mask, {op.length}); },
                   [&](const SortAnchor& op) {
                     Dims keys = shape;
                     keys.back() = op.length;
                     add(op.keys, keys);
                   },
                   [](const RandomAnchor&) {},
                   [&](const TreesAnchor& op) {
                     add(op.x, product(op.x.buffer->shape));
                     for (const Operand& table : op.tables)
                       add(table, product(table.buffer->shape));
                   },
               },
               stage.anchor);
    add(stage.body, shape);
  }

  [[nodiscard]] Dim bytes_of(const Value* buffer) const {
    Dim elements = 0;
    for (const Read& read : reads_) {
      if (read.operand.buffer == buffer) elements = elements + read.elements;
    }
    return byte_size({buffer->dtype, {min(elements, product(buffer->shape))}});
  }

 private:
  struct Read {
    Operand operand;
    Dim elements;
    bool operator==(const Read&) const = default;
  };

  void add(const Operand& operand, const Dim& elements) {
    const Read read{operand, elements};
    if (std::ranges::find(reads_, read) == reads_.end()) reads_.push_back(read);
  }

  void add(const Body& body, const Dims& shape) {
    std::vector<Axes> varies;
    for (const Term& term : body.terms) {
      Axes axes = term.has_access() ? moving_axes(term.operand.access)
                                    : Axes(shape.size(), term.kind == Term::Kind::kAnchor);
      for (const int argument : term.arguments) {
        for (std::size_t axis = 0; axis < axes.size(); ++axis) {
          if (varies[argument].at(axis)) axes[axis] = true;
        }
      }
      if (term.kind == Term::Kind::kLoad && term.lookups.empty()) {
        add(term.operand, positions(shape, axes));
      } else if (term.kind == Term::Kind::kLoad) {
        reads_.push_back({term.operand, positions(shape, axes)});  // Its indices are its own.
      }
      varies.push_back(std::move(axes));
    }
  }

  void add(const Patches& patches, const std::optional<Operand>& weights, const Dim& filters) {
    const Dim& channels = patches.shape.back();
    Dim pixels = patches.shape.front();
    Dim taps = 1;
    for (std::size_t i = 0; i < patches.window.size(); ++i) {
      const WindowAxis& axis = patches.window[i];
      const Dim& extent = patches.shape[i + 1];
      const bool skips = axis.stride > axis.size;
      pixels = pixels * (skips ? min(extent, patches.output[i] * axis.size) : extent);
      taps = taps * axis.size;
    }
    add(patches.x, pixels * channels);
    if (weights) add(*weights, taps * channels * filters);
  }

  std::vector<Read> reads_;
};

}  // namespace

Dim bytes_read(const Kernel& kernel) {
  Reads reads;
  for (const Stage& stage : kernel.stages) reads.add(stage);
  Dim bytes = 0;
  for (const Value* buffer : buffers_of(kernel)) bytes = bytes + reads.bytes_of(buffer);
  return bytes;
}

}  // namespace ingot::compiler
