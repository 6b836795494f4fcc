#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/fold.h"
#include "graph/graph.h"

namespace ingot::graph {

/// Appends primitives to a graph, working out their types.
///
/// What is known of small tensors is folded at once, so shape arithmetic yields Dims. A mistake
/// that shows now throws Error, without the source's name; one that depends on the symbols becomes
/// a Require node, with it. Axes must be in [0, rank). Both constructor arguments are borrowed.
class Builder {
 public:
  Builder(Symbols& symbols, Graph& graph) : symbols_(&symbols), graph_(&graph) {}

  /// Names the model's nodes that the following calls stand for.
  void set_sources(std::vector<std::string> sources) { sources_ = std::move(sources); }
  [[nodiscard]] Symbols& symbols() const { return *symbols_; }

  // Values from nothing.
  Value* constant(Tensor value);
  Value* scalar(DType dtype, double value);
  /// An int64 vector, and an int64 scalar.
  Value* dims(Dims values);
  Value* dim(const Dim& value);
  Value* iota(const Dim& count);

  // Elementwise, with NumPy's broadcasting.
  Value* cast(Value* x, DType dtype);
  Value* bit_cast(Value* x, DType dtype);
  Value* apply(Fn fn, std::vector<Value*> operands);
  /// The second operand is `y` in the dtype of `x`.
  Value* apply(Fn fn, Value* x, double y);

  // Views.
  /// Requires as many elements, and no negative extent.
  Value* reshape(Value* x, Dims shape);
  /// Output axis `i` is input axis `permutation[i]`.
  Value* transpose(Value* x, std::span<const int> permutation);
  /// `count` elements from `start` in steps of `step`. The caller keeps them inside the axis.
  Value* slice(Value* x, int axis, const Dim& start, const Dim& count, const Dim& step = 1);
  /// To exactly `shape`; requires each extent of `x` to match or be 1.
  Value* broadcast(Value* x, const Dims& shape);
  /// The shape that two shapes broadcast to; requires that they do.
  Dims broadcast_shapes(const Dims& a, const Dims& b);
  /// The general form. The caller keeps every read inside `x`.
  Value* view(Value* x, View view, Dims shape);
  /// `x` under a shape that is required to equal its own, axis by axis.
  Value* expect_shape(Value* x, const Dims& shape);

  // Moving elements.
  Value* concat(std::vector<Value*> parts, int axis);
  /// Indices of any integer dtype are broadcast to `shape`. An output axis that a data axis
  /// follows is required to be no longer than it. Likewise for scatter, with the updates' shape.
  Value* gather(Value* data, std::vector<int> axes, std::vector<Value*> indices, Dims shape);
  Value* scatter(Value* data, Scatter scatter, Value* updates, std::vector<Value*> indices);
  /// The positions of the true elements of a bool vector; its extent is a new symbol.
  Value* compact(Value* mask);
  /// Requires `count` to be at most the last extent of `x`.
  Value* arg_sort(Value* x, ArgSort sort, const Dim& count);

  // Arithmetic over many elements. The 16-bit floats are computed in float32.
  Value* reduce(Fn combine, Value* x, std::vector<int> axes);
  /// Of floats. Like reduce, it keeps the axes.
  Value* mean(Value* x, const std::vector<int>& axes);
  Value* scan(Fn combine, Value* x, int axis);
  /// NumPy's matmul: vectors are promoted and batch axes broadcast.
  Value* matmul(Value* a, Value* b);
  /// The weights' shape must be constant. `spatial` is the output's spatial shape.
  Value* conv(Value* x, Value* weights, Conv conv, const Dims& spatial);
  Value* pool(Value* x, Pool pool, const Dims& spatial);
  Value* softmax(Value* x, Softmax softmax);
  Value* normalize(Value* x, Normalize normalize);

  // Sizes.
  /// The elements of an integer tensor of constant shape. Those that only the run can tell become
  /// new symbols, clamped to [-INGOT_MAX_EXTENT, INGOT_MAX_EXTENT].
  Dims read_dims(Value* x);
  /// In `message`, each "%d" stands for the next of `arguments`. Never put a model's text in it.
  void require(std::vector<Condition> any_of, const std::string& message, Dims arguments = {});
  /// Requires `0 <= extent` and returns a Dim that is known not to be negative. Every extent that
  /// comes from a subtraction or from read_dims goes through this. One whose expression has
  /// grown long comes back as a new symbol.
  Dim checked_extent(const Dim& extent);

  // Control flow. A callback builds a region with the builder that it is given, and returns the
  // region's results.
  using Branch = std::function<std::vector<Value*>(Builder&)>;
  /// `condition` has one element. If its value is known, only that branch is built, in line.
  std::vector<Value*> branch(Value* condition, const Branch& if_true, const Branch& if_false);
  /// See Loop for the parameters and results. `body` is called again, for a new region, each time
  /// a carried extent turns out to change. `limit` and the conditions have one element.
  using Body = std::function<std::vector<Value*>(Builder&, std::span<Value* const> parameters)>;
  std::vector<Value*> loop(Value* limit, Value* condition, const std::vector<Value*>& carried,
                           const Body& body);

  /// Appends a node as given, folded if it can be.
  Value* add(Op op, std::vector<Value*> inputs, Type type);
  /// Appends a node as given, with no outputs yet.
  Node& append(Op op, std::vector<Value*> inputs);

 private:
  [[nodiscard]] Builder builder_for(Graph& region) const;
  Value* as_scalar(Value* x, DType dtype);
  Dim not_negative(const Dim& extent);
  Value* stretch(Value* x, const Dims& shape);
  std::vector<Value*> index_operands(const Value* data, const std::vector<int>& axes,
                                     std::vector<Value*> indices, const Dims& shape);
  Value* widen(Value* x);

  Symbols* symbols_;
  Graph* graph_;
  std::vector<std::string> sources_;
};

/// Throws unless `axis` is in [0, rank).
void check_axis(const Value* x, int axis);

}  // namespace ingot::graph
