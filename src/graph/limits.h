// What keeps a small model from taking any amount of memory. docs/limits.md gives the figures.
#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_set>

#include "graph/graph.h"

namespace ingot::graph {

/// Unpacking takes a weight from one bit to a float64 at most.
inline constexpr std::int64_t kMostWeightGrowth = 64;

/// Throws if a tensor of this type could never be in memory.
void check_size(const Type& type);

/// While one lives, the builders on its thread throw once they have made more than it allows.
/// It goes by the thread since every region, and every attempt at one, has a builder of its own.
class Budget {
 public:
  /// For a model whose weights and attributes take so many bytes.
  explicit Budget(std::int64_t weight_bytes);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  /// These estimate the memory of a new node, and of a new shape.
  static void charge(const Node& node);
  static void charge(const Dims& dims);

 private:
  void spend(std::size_t bytes);

  std::int64_t left_;
  std::unordered_set<const std::byte*> constants_;  ///< Nodes may share one.
  Budget* outer_;
};

}  // namespace ingot::graph
