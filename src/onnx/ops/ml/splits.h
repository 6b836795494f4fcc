// Brings every kind of test in a tree to one form, which is all that the kernel then has to know.
#pragma once

#include <cstdint>
#include <vector>

#include "onnx/ops/ml/ensemble.h"

namespace ingot::onnx {

/// Asks whether the order key of a feature is above a threshold.
struct Split {
  std::uint64_t threshold = 0;
  std::int64_t feature = 0;
  bool nan_is_above = false;
  std::size_t below = 0;
  std::size_t above = 0;
};

/// The nodes of an ensemble, which it borrows, as splits. They keep their positions, and a test
/// that takes several splits adds more at the end.
class Splits {
 public:
  /// `dtype` is that of the features.
  Splits(const Ensemble& ensemble, DType dtype);

  [[nodiscard]] std::size_t size() const { return splits_.size(); }
  [[nodiscard]] bool is_leaf(std::size_t node) const;
  /// Works out the split of a branch that a root leads to. Call it once, before operator[].
  void prepare(std::size_t node);
  const Split& operator[](std::size_t node) const { return splits_[node]; }

 private:
  struct Intervals;

  [[nodiscard]] Intervals by_order(const Ensemble::TreeNode& node) const;
  [[nodiscard]] Intervals by_membership(const Ensemble::TreeNode& head) const;
  [[nodiscard]] bool is_copy(std::size_t copy, std::size_t original) const;
  Split bisect(const Intervals& intervals, std::size_t first, std::size_t last);

  const Ensemble* ensemble_;
  DType dtype_;
  std::vector<Split> splits_;
  std::vector<std::size_t> parents_;
};

}  // namespace ingot::onnx
