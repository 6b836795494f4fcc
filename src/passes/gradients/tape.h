#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "passes/gradients/activity.h"
#include "passes/gradients/formulas.h"

namespace ingot::passes::gradients {

/// A gradient, and where a Gather with these axes and indices would have read it.
struct Scattered {
  Axes axes;
  std::vector<Expr> indices;
  Expr gradient;
};

/// The way back through one graph or region: it hands rules the forward values, and sums the
/// gradients that they find. Those of 16-bit floats are float32. It borrows all that it is given.
class Tape {
 public:
  /// For the main graph, whose values are at hand.
  Tape(graph::Builder& builder, const Activity& activity)
      : builder_(&builder), activity_(&activity) {}
  /// For a region, whose values are gone. This computes them again, from `arguments`.
  Tape(graph::Builder& builder, const Tape& outer, const graph::Graph& region,
       std::span<graph::Value* const> arguments);

  [[nodiscard]] graph::Builder& builder() const { return *builder_; }
  [[nodiscard]] bool wants(const graph::Value* value) const { return activity_->is_active(value); }
  /// Whether `value` belongs to this tape's graph, and not to one around it.
  [[nodiscard]] bool owns(const graph::Value* value) const;

  /// What stands here for a value of the forward graph.
  [[nodiscard]] Expr exact(graph::Value* value) const;
  /// The same for use in a formula: widened, and computed again if that is cheaper.
  [[nodiscard]] Expr forward(graph::Value* value) const;
  /// `number` throughout, in the type of the gradient of `value`.
  [[nodiscard]] Expr filled(const graph::Value* value, double number) const;
  /// Appends a copy of a forward node that reads what stands here for its operands.
  graph::Node& replay(const graph::Node& node) const;

  void add(const graph::Value* value, Expr gradient);
  /// Adds to the positions from `start` on along `axis`.
  void add_slice(const graph::Value* value, int axis, const Dim& start, Expr gradient);
  void add_scattered(const graph::Value* value, Scattered part);
  /// The sum so far; nothing if nothing was added.
  std::optional<Expr> gradient(const graph::Value* value);
  Expr gradient_or_zeros(const graph::Value* value);

  /// For a loop's body. What is scattered into outer values is then set aside, since each iteration
  /// would otherwise pay for the whole tensor.
  void defer_scatters() { defers_ = true; }
  /// Declares a symbol that gets a new value each time that this tape's graph runs.
  void note_changing(const Dim& symbol) { symbol.collect_symbols(changing_); }
  [[nodiscard]] bool changes_between_iterations(const Dim& dim) const;
  [[nodiscard]] const auto& deferred() const { return deferred_; }

 private:
  struct Slice {
    int axis;
    Dim start;
    Expr gradient;

    [[nodiscard]] Dim end() const { return start + gradient.extent(axis); }
  };

  [[nodiscard]] graph::Value* counterpart(graph::Value* value) const;
  [[nodiscard]] Expr recomputed(graph::Value* value) const;
  void join_slices(const graph::Value* value);

  graph::Builder* builder_;
  const Activity* activity_;
  const Tape* outer_ = nullptr;
  std::unordered_map<const graph::Value*, graph::Value*> replayed_;
  std::unordered_map<const graph::Value*, Expr> sums_;
  /// Not yet in `sums_`, so that those of a split become one concatenation.
  std::unordered_map<const graph::Value*, std::vector<Slice>> slices_;
  bool defers_ = false;
  std::set<std::string> changing_;
  std::vector<std::pair<const graph::Value*, Scattered>> deferred_;
};

}  // namespace ingot::passes::gradients
