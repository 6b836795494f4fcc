// An ensemble of decision trees, laid out for its kernel.
#pragma once

#include <cstdint>

#include "graph/ops.h"

namespace ingot::graph {

/// Describes the one table of a Trees node, which is a constant of bytes. The node's first operand
/// holds unsigned keys, of which column 0 is all zeros. Its result is float64: for each row and
/// target, the values of the leaves that the row reaches, combined in the order of the trees.
///
/// The table starts with the nodes, and those with the roots. A node is two words, a threshold and
/// a link. The link's low `column_bits` name a column, and the rest is the position of a node. A
/// row goes on to that node, or to the one after it if its key is above the threshold.
///
/// A leaf links to itself and to column 0, so a row that has arrived stays. Its threshold is thus
/// free to say what the leaf is worth.
///
/// The kernel trusts the table, so whoever makes one keeps every position in bounds.
/// print.cpp must show each field, since it tells kernels apart.
struct Forest {
  enum class Leaves : std::uint8_t {
    kValue,   ///< There is one target, and the threshold has the bits of the value.
    kSingle,  ///< It is the position of one value, and of its target.
    kDense,   ///< It is the position of as many consecutive values as there are targets.
  };
  /// This many bytes follow the values, so that a vector may be read at any of them.
  static constexpr std::int64_t kSlack = 64;

  DType word = DType::kUInt32;  ///< Or kUInt64. It is at least as wide as a key and a kValue.
  int column_bits = 0;
  Leaves leaves = Leaves::kValue;
  DType value = DType::kFloat32;  ///< Or kFloat64.
  /// kAdd, kMin or kMax. To the last two, as in their result, NaN means that there is no value.
  Fn combine = Fn::kAdd;

  /// The trees come in groups, which are descended together.
  std::int64_t groups = 0;
  int trees_per_group = 1;

  // Where the other parts of the table start, in bytes.
  std::int64_t depths_at = 0;  ///< uint32: the most steps that each group can take.
  std::int64_t values_at = 0;
  std::int64_t targets_at = 0;  ///< uint32, for kSingle.

  /// Roughly how many comparisons one row takes.
  std::int64_t comparisons = 0;
};

}  // namespace ingot::graph
