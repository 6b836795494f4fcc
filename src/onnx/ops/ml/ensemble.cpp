// Lays an ensemble out as graph/forest.h describes, in time that is about linear in its size.
#include "onnx/ops/ml/ensemble.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <string>
#include <unordered_map>

#include "core/fail.h"
#include "graph/forest.h"
#include "onnx/ops/ml/order_keys.h"
#include "onnx/ops/ml/splits.h"

namespace ingot::onnx {
namespace {

using graph::Forest;

// Enough to hide the latency of a step, and few enough to stay in x86's registers.
constexpr std::int64_t kMostTreesPerGroup = 8;
constexpr std::size_t kMostValues = std::size_t{1} << 28;

/// Gives each node that a root leads to a slot in the table, with siblings side by side. A node
/// with several parents takes a slot under each, but its children are placed only once.
class Placement {
 public:
  static constexpr std::size_t kNoTree = -1;  ///< Fills up the last group.

  Placement(std::vector<std::size_t> roots, Splits& splits, Forest& forest) : splits_(&splits) {
    const auto trees = std::ssize(roots);
    forest.groups = (trees + kMostTreesPerGroup - 1) / kMostTreesPerGroup;
    if (trees > 0) forest.trees_per_group = static_cast<int>((trees - 1) / forest.groups + 1);
    slots_.assign(forest.groups * forest.trees_per_group, kNoTree);
    for (const std::size_t root : roots) place(root);

    // A group is as slow as its deepest tree, so trees of like depth go together.
    std::ranges::sort(roots, {},
                      [&](std::size_t root) { return std::pair(visits_[root].depth, root); });
    std::ranges::copy(roots, slots_.begin());
    depths_.resize(forest.groups);
    for (std::size_t tree = 0; tree < roots.size(); ++tree) {
      depths_[tree / forest.trees_per_group] = visits_[roots[tree]].depth;
      forest.comparisons += visits_[roots[tree]].depth + 1;
    }
  }

  /// The node in each slot.
  [[nodiscard]] const std::vector<std::size_t>& slots() const { return slots_; }
  [[nodiscard]] const std::vector<std::uint32_t>& depths() const { return depths_; }
  [[nodiscard]] bool is_branch(std::size_t node) const {
    return node != kNoTree && !splits_->is_leaf(node);
  }
  /// The slot of a branch's first child.
  [[nodiscard]] std::size_t children_of(std::size_t node) const { return visits_[node].children; }

 private:
  struct Visit {
    enum class State : std::uint8_t { kNew, kOpen, kClosed };
    State state = State::kNew;
    std::uint32_t depth = 0;
    std::size_t children = 0;
  };

  // Without recursion, since a tree may be as deep as it is large.
  void place(std::size_t root) {
    visits_.resize(splits_->size());
    std::vector<std::size_t> pending = {root};
    while (!pending.empty()) {
      const std::size_t node = pending.back();
      if (is_branch(node) && visits_[node].state == Visit::State::kNew) {
        open(node, pending);
        continue;
      }
      pending.pop_back();
      if (!is_branch(node)) continue;
      const Split& split = (*splits_)[node];
      visits_[node].depth = std::max(visits_[split.below].depth, visits_[split.above].depth) + 1;
      visits_[node].state = Visit::State::kClosed;
    }
  }

  void open(std::size_t node, std::vector<std::size_t>& pending) {
    splits_->prepare(node);
    visits_.resize(splits_->size());
    visits_[node] = {.state = Visit::State::kOpen, .children = slots_.size()};
    const Split& split = (*splits_)[node];
    slots_.insert(slots_.end(), {split.below, split.above});
    for (const std::size_t child : {split.above, split.below}) {
      if (visits_[child].state == Visit::State::kOpen) {
        fail(Code::kInvalidArgument, "a tree has a cycle: a node leads back to itself");
      }
      pending.push_back(child);
    }
  }

  Splits* splits_;
  std::vector<Visit> visits_;
  std::vector<std::size_t> slots_;
  std::vector<std::uint32_t> depths_;
};

/// The columns of keys: the zeros, the features with NaN lowest, and those with NaN highest.
class Columns {
 public:
  void add(const Split& split) { side_of(split).try_emplace(split.feature); }

  /// Numbers the columns, and returns them.
  Expr make_keys(Expr x) {
    const DType dtype = x.dtype() == DType::kFloat64 ? DType::kUInt64 : DType::kUInt32;
    std::vector<Expr> parts = {x.like(0).cast(dtype).broadcast({x.extent(0), 1})};
    for (const bool nan_is_above : {false, true}) {
      Side& side = sides_.at(nan_is_above ? 1 : 0);
      if (!side.empty()) parts.push_back(order_keys(pick(x, side), nan_is_above));
    }
    return concat(parts, 1);
  }

  [[nodiscard]] std::uint64_t count() const { return count_; }
  std::uint64_t of(const Split& split) { return side_of(split).at(split.feature); }

 private:
  using Side = std::map<std::int64_t, std::int64_t>;

  Side& side_of(const Split& split) { return sides_.at(split.nan_is_above ? 1 : 0); }

  // A range of features is read by whole vectors, which pays unless most of it is of no use.
  Expr pick(Expr x, Side& side) {
    constexpr std::int64_t kSparse = 4;
    const std::int64_t first = side.begin()->first;
    const std::int64_t last = side.rbegin()->first;
    x.builder().require({graph::at_most(last, x.extent(1) - 1)},
                        "a tree tests feature %d, but the input has only %d features",
                        {last, x.extent(1)});
    if (last - first < kSparse * std::ssize(side)) {
      for (auto& [feature, column] : side) column = count_ + feature - first;
      count_ += last - first + 1;
      return x.slice(1, first, last - first + 1);
    }
    const Tensor features(DType::kInt64, {std::ssize(side)});
    auto next = features.elements<std::int64_t>().begin();
    for (auto& [feature, column] : side) {
      *next++ = feature;
      column = count_++;
    }
    return x.take(1, {x.builder(), x.builder().constant(features)});
  }

  std::array<Side, 2> sides_;
  std::int64_t count_ = 1;
};

/// What the leaves are worth.
class Leaves {
 public:
  using Votes = std::span<const Ensemble::Vote>;

  Leaves(const Ensemble& ensemble, Fn combine)
      : combine_(combine),
        nothing_(combine == Fn::kAdd ? 0 : std::numeric_limits<double>::quiet_NaN()) {
    const bool single = std::ranges::all_of(ensemble.nodes, [](const Ensemble::TreeNode& node) {
      return node.test != Ensemble::Test::kLeaf || node.count <= 1;
    });
    if (ensemble.targets > 1) form = single ? Forest::Leaves::kSingle : Forest::Leaves::kDense;
    row_.resize(form == Forest::Leaves::kDense ? ensemble.targets : 1);
  }

  /// Returns the position of the leaf's first value.
  std::size_t add(Votes votes) {
    std::ranges::fill(row_, nothing_);
    for (const auto& [target, weight] : votes) {
      double& value = row_[form == Forest::Leaves::kDense ? target : 0];
      value = combine_ == Fn::kAdd   ? value + weight
              : combine_ == Fn::kMin ? std::fmin(value, weight)
                                     : std::fmax(value, weight);
    }
    const std::size_t position = values.size();
    if (form == Forest::Leaves::kSingle) targets.push_back(votes.empty() ? 0 : votes[0].target);
    if (form == Forest::Leaves::kDense) {
      // The leaves of a fully grown classifier are pure, so that few differ.
      std::string bytes(reinterpret_cast<const char*>(row_.data()), row_.size() * sizeof(double));
      const auto [entry, is_new] = known_rows_.try_emplace(std::move(bytes), position);
      if (!is_new) return entry->second;
    }
    if (position + row_.size() > kMostValues) {
      fail(Code::kUnsupported, "the leaves have more than {} values in all", kMostValues);
    }
    values.insert(values.end(), row_.begin(), row_.end());
    return position;
  }

  /// The narrowest that loses nothing.
  [[nodiscard]] DType dtype() const {
    const bool narrow = std::ranges::all_of(values, [](double value) {
      return std::isnan(value) || static_cast<float>(value) == value;
    });
    return narrow ? DType::kFloat32 : DType::kFloat64;
  }

  Forest::Leaves form = Forest::Leaves::kValue;
  std::vector<double> values;
  std::vector<std::uint32_t> targets;

 private:
  Fn combine_;
  double nothing_;
  std::vector<double> row_;
  std::unordered_map<std::string, std::size_t> known_rows_;
};

std::uint64_t bits_of(double value, DType dtype) {
  return dtype == DType::kFloat64 ? std::bit_cast<std::uint64_t>(value)
                                  : std::bit_cast<std::uint32_t>(static_cast<float>(value));
}

/// The table's bytes, part after part.
class Table {
 public:
  /// Stores the elements as `T`, and returns where they start.
  template <typename T, typename Given>
  std::int64_t append(const std::vector<Given>& elements) {
    const std::size_t start = bytes_.size();
    const std::size_t end = start + elements.size() * sizeof(T) + Forest::kSlack;
    bytes_.resize((end + INGOT_ALIGNMENT - 1) / INGOT_ALIGNMENT * INGOT_ALIGNMENT);
    for (std::size_t i = 0; i < elements.size(); ++i) {
      const auto element = static_cast<T>(elements[i]);
      std::memcpy(&bytes_[start + i * sizeof(T)], &element, sizeof(T));
    }
    return static_cast<std::int64_t>(start);
  }

  [[nodiscard]] Tensor tensor() const {
    Tensor result(DType::kUInt8, {std::ssize(bytes_)});
    std::ranges::copy(bytes_, result.data());
    return result;
  }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace

Expr evaluate(const Ensemble& ensemble, Fn combine, Expr x) {
  Forest forest{.combine = combine};
  Splits splits(ensemble, x.dtype());
  const Placement placement(ensemble.roots, splits, forest);
  const std::vector<std::size_t>& slots = placement.slots();

  Columns columns;
  Leaves leaves(ensemble, combine);
  std::vector<std::uint64_t> words(slots.size() * 2);
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    const std::size_t node = slots[slot];
    if (placement.is_branch(node)) {
      columns.add(splits[node]);
      words[slot * 2] = splits[node].threshold;
    } else {
      words[slot * 2] = leaves.add(
          node == Placement::kNoTree ? Leaves::Votes() : ensemble.votes_of(ensemble.nodes[node]));
    }
  }
  const Expr keys = columns.make_keys(x);

  forest.column_bits = static_cast<int>(std::bit_width(columns.count() - 1));
  forest.leaves = leaves.form;
  forest.value = leaves.dtype();
  const bool values_in_nodes = leaves.form == Forest::Leaves::kValue;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    const std::size_t node = slots[slot];
    if (placement.is_branch(node)) {
      words[slot * 2 + 1] =
          placement.children_of(node) << forest.column_bits | columns.of(splits[node]);
    } else {
      words[slot * 2 + 1] = slot << forest.column_bits;
      if (values_in_nodes) words[slot * 2] = bits_of(leaves.values[words[slot * 2]], forest.value);
    }
  }
  const bool wide = keys.dtype() == DType::kUInt64 ||
                    (values_in_nodes && forest.value == DType::kFloat64) ||
                    std::bit_width(slots.size()) + forest.column_bits > 32;
  forest.word = wide ? DType::kUInt64 : DType::kUInt32;

  Table table;
  wide ? table.append<std::uint64_t>(words) : table.append<std::uint32_t>(words);
  forest.depths_at = table.append<std::uint32_t>(placement.depths());
  if (!values_in_nodes) {
    forest.values_at = forest.value == DType::kFloat64 ? table.append<double>(leaves.values)
                                                       : table.append<float>(leaves.values);
    forest.targets_at = table.append<std::uint32_t>(leaves.targets);
  }

  graph::Builder& builder = x.builder();
  const Expr totals(builder, builder.add(graph::Trees{std::make_shared<const Forest>(forest)},
                                         {keys.value(), builder.constant(table.tensor())},
                                         {DType::kFloat64, {x.extent(0), ensemble.targets}}));
  return combine == Fn::kAdd ? totals : select(is_nan(totals), 0, totals);
}

}  // namespace ingot::onnx
