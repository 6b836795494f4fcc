#include "onnx/ops/ml/splits.h"

#include <algorithm>
#include <array>

#include "onnx/ops/ml/order_keys.h"

namespace ingot::onnx {

using Test = Ensemble::Test;
using TreeNode = Ensemble::TreeNode;

/// A test cuts the keys into intervals, which lead to its two children in turn.
struct Splits::Intervals {
  std::int64_t feature;
  std::vector<std::uint64_t> ends;      ///< The last key of each but the last. Some may be empty.
  std::array<std::size_t, 2> children;  ///< Of the even intervals, and of the odd ones.
  bool nan_is_odd;
};

Splits::Splits(const Ensemble& ensemble, DType dtype)
    : ensemble_(&ensemble),
      dtype_(dtype),
      splits_(ensemble.nodes.size()),
      parents_(ensemble.nodes.size()) {
  for (const std::size_t root : ensemble.roots) ++parents_[root];
  for (const TreeNode& node : ensemble.nodes) {
    if (node.test == Test::kLeaf) continue;
    ++parents_[node.if_true];
    ++parents_[node.if_false];
  }
}

bool Splits::is_leaf(std::size_t node) const {
  return node < ensemble_->nodes.size() && ensemble_->nodes[node].test == Test::kLeaf;
}

void Splits::prepare(std::size_t node) {
  if (node >= ensemble_->nodes.size()) return;
  const TreeNode& source = ensemble_->nodes[node];
  const Intervals intervals = source.test < Test::kEqual ? by_order(source) : by_membership(source);
  const Split split = bisect(intervals, 0, intervals.ends.size());
  splits_[node] = split;
}

Splits::Intervals Splits::by_order(const TreeNode& node) const {
  const bool true_above = node.test == Test::kGreater || node.test == Test::kGreaterEqual;
  const bool equal_is_below = node.test == Test::kLessEqual || node.test == Test::kGreater;
  std::uint64_t end = 0;
  if (std::isnan(node.threshold)) {  // No number passes.
    end = true_above ? key_at_most(dtype_, std::numeric_limits<double>::infinity()) : 0;
  } else {
    end = equal_is_below ? key_at_most(dtype_, node.threshold) : key_below(dtype_, node.threshold);
  }
  std::array children = {node.if_true, node.if_false};
  if (true_above) std::swap(children[0], children[1]);
  return {node.feature, {end}, children, node.true_if_nan == true_above};
}

Splits::Intervals Splits::by_membership(const TreeNode& head) const {
  std::vector<std::uint64_t> keys;
  const auto add = [&](double member) {
    if (std::isnan(member) || key_at_most(dtype_, member) == key_below(dtype_, member)) return;
    keys.push_back(key_at_most(dtype_, member));
  };

  Intervals intervals{head.feature, {}, {head.if_false, head.if_true}, head.true_if_nan};
  if (head.test == Test::kMember) {
    std::ranges::for_each(std::span(ensemble_->members).subspan(head.first, head.count), add);
  } else {
    add(head.threshold);
  }
  if (head.test == Test::kNotEqual) {
    intervals.children = {head.if_true, head.if_false};
    intervals.nan_is_odd = false;  // NaN differs from everything.
  }

  // Exporters spell a set of categories as a chain of kEqual, with a copy of one subtree at each.
  // The chain ends even on a cycle, since the node that enters one has two parents.
  for (std::size_t& rest = intervals.children[0]; parents_[rest] == 1;) {
    const TreeNode& next = ensemble_->nodes[rest];
    if (next.test != Test::kEqual || next.feature != head.feature ||
        !is_copy(next.if_true, intervals.children[1])) {
      break;
    }
    add(next.threshold);
    intervals.nan_is_odd |= next.true_if_nan;
    rest = next.if_false;
  }

  std::ranges::sort(keys);
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  for (const std::uint64_t key : keys) intervals.ends.insert(intervals.ends.end(), {key - 1, key});
  if (keys.empty()) intervals.ends = {0, 0};
  return intervals;
}

// It says no to a copy that shares nodes, and so visits each node of the copy at most once.
bool Splits::is_copy(std::size_t copy, std::size_t original) const {
  std::vector<std::pair<std::size_t, std::size_t>> pending = {{copy, original}};
  while (!pending.empty()) {
    const auto [left, right] = pending.back();
    pending.pop_back();
    if (left == right) continue;
    const TreeNode& a = ensemble_->nodes[left];
    const TreeNode& b = ensemble_->nodes[right];
    if (a.test != b.test) return false;
    if (a.test == Test::kLeaf) {
      if (!std::ranges::equal(ensemble_->votes_of(a), ensemble_->votes_of(b))) return false;
      continue;
    }
    if (parents_[left] != 1 || a.test == Test::kMember || a.feature != b.feature ||
        a.threshold != b.threshold || a.true_if_nan != b.true_if_nan) {
      return false;
    }
    pending.insert(pending.end(), {{a.if_true, b.if_true}, {a.if_false, b.if_false}});
  }
  return true;
}

// A binary search among the intervals [first, last]. It steers NaN to interval 0 or 1.
Split Splits::bisect(const Intervals& intervals, std::size_t first, std::size_t last) {
  const auto node_for = [&](std::size_t from, std::size_t to) {
    if (from == to) return intervals.children[from % 2];
    const Split split = bisect(intervals, from, to);
    splits_.push_back(split);
    return splits_.size() - 1;
  };
  const std::size_t middle = (first + last) / 2;
  return {intervals.ends[middle], intervals.feature, intervals.nan_is_odd && middle == 0,
          node_for(first, middle), node_for(middle + 1, last)};
}

}  // namespace ingot::onnx
