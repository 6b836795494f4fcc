// Decision trees as all three of ONNX's operators describe them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "onnx/expr.h"

namespace ingot::onnx {

/// Every position in it is in bounds and no feature is negative. Nodes may share their children.
struct Ensemble {
  /// Numbered as TreeEnsemble's modes are.
  enum class Test : std::uint8_t {
    kLessEqual,
    kLess,
    kGreaterEqual,
    kGreater,
    kEqual,
    kNotEqual,
    kMember,
    kLeaf,
  };

  struct TreeNode {
    Test test = Test::kLeaf;
    bool true_if_nan = false;
    std::int64_t feature = 0;
    double threshold = 0;
    std::size_t if_true = 0;
    std::size_t if_false = 0;
    /// Its part of `votes` if it is a leaf, and of `members` if it is a kMember.
    std::size_t first = 0;
    std::size_t count = 0;
  };

  struct Vote {
    std::int64_t target = 0;
    double weight = 0;
    bool operator==(const Vote&) const = default;
  };

  [[nodiscard]] std::span<const Vote> votes_of(const TreeNode& leaf) const {
    return std::span(votes).subspan(leaf.first, leaf.count);
  }

  std::vector<TreeNode> nodes;
  std::vector<std::size_t> roots;
  std::vector<Vote> votes;
  std::vector<double> members;
  std::int64_t targets = 1;
};

/// For `x` [rows, features] of float32 or float64, the float64 [rows, targets] of the votes that
/// each row gets, combined by kAdd, kMin or kMax; 0 where it gets none. Throws if there is a cycle.
Expr evaluate(const Ensemble& ensemble, Fn combine, Expr x);

}  // namespace ingot::onnx
