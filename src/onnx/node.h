// All that an operator's function sees of the model.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "onnx/datum.h"
#include "onnx/expr.h"
#include "onnx/model.h"

namespace ingot::onnx {

using Values = std::vector<graph::Value*>;
using Integers = std::vector<std::int64_t>;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;
using Subgraph = std::shared_ptr<const GraphDef>;

/// One node while it is expanded. It notes which inputs and attributes were read, so that none is
/// ignored. Errors leave out the node's name, which the caller adds.
class Node {
 public:
  /// What surrounds a node. The pointers are borrowed.
  struct Context {
    graph::Builder* builder;
    std::int64_t opset;
    Data inputs;
    Attributes attributes;
    std::vector<bool> needed_outputs;
    std::function<Data(const GraphDef&, graph::Builder&, const Data&)> expand_subgraph;
  };

  Node(const NodeDef& definition, Context context);

  [[nodiscard]] graph::Builder& builder() const { return *context_.builder; }
  /// The version of the operator's domain.
  [[nodiscard]] std::int64_t opset() const { return context_.opset; }

  [[nodiscard]] int input_count() const { return static_cast<int>(context_.inputs.size()); }
  /// An input of any kind, which may be absent. The other methods take only plain tensors.
  Datum datum(int index);
  /// For an operator that only moves this input's elements, and so need not know what they mean.
  /// If they are codes, such as those of strings, so are the elements of its outputs.
  Expr moved_input(int index);
  /// What the codes of the moved input mean; null if it has none.
  [[nodiscard]] const std::shared_ptr<const Object>& moved_meaning() const { return moved_; }

  Expr input(int index);
  std::optional<Expr> optional_input(int index);
  /// An input that must hold floats and have at least `min_rank` axes.
  Expr float_input(int index, int min_rank = 0);
  /// An input that must have from `min_rank` to `max_rank` axes.
  Expr ranked_input(int index, int min_rank, int max_rank = INGOT_MAX_RANK);
  /// All inputs from `first` on.
  std::vector<Expr> inputs(int first = 0);
  /// The elements of an integer input, which may be known only at run time.
  Dims dims_input(int index);
  /// The same, required not to be negative.
  Dims extents_input(int index);
  /// The elements of an input that decides a rank or an axis, and so must be known now.
  Integers constant_input(int index);
  /// A list that was the attribute `name` until it became an input in the opset `since`.
  std::optional<Integers> list(std::string_view name, int index, std::int64_t since);

  [[nodiscard]] int output_count() const { return static_cast<int>(definition_->outputs.size()); }
  [[nodiscard]] bool needs_output(int index) const;

  /// `T` is one of Attribute's alternatives. Null if the node does not have the attribute.
  template <typename T>
  const T* find(std::string_view name) {
    return std::get_if<T>(find_attribute(name, Attribute(std::in_place_type<T>).index()));
  }
  /// For an attribute that may be of several kinds. Asking does not count as reading it.
  template <typename T>
  [[nodiscard]] bool has(std::string_view name) const {
    const auto entry = context_.attributes.find(name);
    return entry != context_.attributes.end() && std::holds_alternative<T>(entry->second);
  }
  template <typename T>
  T required(std::string_view name) {
    const T* value = find<T>(name);
    if (value == nullptr) fail_missing(name);
    return *value;
  }
  std::int64_t integer(std::string_view name, std::int64_t fallback);
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, float fallback);
  /// A string that is one of `choices`, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// An element type. The number 0 stands for none.
  std::optional<DType> dtype(std::string_view name);
  /// The attribute "axis", for a tensor of this rank.
  int axis(int rank, std::int64_t fallback);
  /// Accepts an attribute that has no bearing on inference with the dtypes that Ingot has.
  void ignore(std::string_view name) { read_attributes_.emplace(name); }

  [[nodiscard]] Expr wrap(graph::Value* value) const { return {builder(), value}; }
  [[nodiscard]] Expr scalar(DType dtype, double value) const;
  /// Constant vectors, of int64 and of float32.
  [[nodiscard]] Expr vector(const Integers& elements) const;
  [[nodiscard]] Expr vector(const Floats& elements) const;
  [[nodiscard]] Expr iota(const Dim& count) const { return wrap(builder().iota(count)); }
  /// The value of an integer scalar as an extent.
  [[nodiscard]] Dim read_extent(Expr x) const;

  /// Builds a graph attribute with `into`. It sees the values that this node sees.
  Data expand(const GraphDef& subgraph, graph::Builder& into, const Data& arguments) const {
    return context_.expand_subgraph(subgraph, into, arguments);
  }

  /// Throws if an input or an attribute was not read.
  void check_all_read() const;

 private:
  const Attribute* find_attribute(std::string_view name, std::size_t alternative);
  [[noreturn]] static void fail_missing(std::string_view name);

  const NodeDef* definition_;
  Context context_;
  std::shared_ptr<const Object> moved_;
  std::set<int> read_inputs_;
  std::set<std::string, std::less<>> read_attributes_;
};

/// An axis in [-rank, rank) as one in [0, rank).
int checked_axis(std::int64_t axis, int rank);
/// The same for axes that must differ. They keep their order.
Axes checked_axes(const Integers& axes, int rank);
/// Throws unless the list that is called `name` has the expected length.
void check_length(std::string_view name, std::size_t length, std::size_t expected);
/// The value of an extent that must be known now; `what` names it.
std::int64_t fixed_extent(const Dim& extent, std::string_view what);

}  // namespace ingot::onnx
