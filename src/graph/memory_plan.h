#pragma once

#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace ingot::graph {

/// Where the output of each kernel lives. It points into the Module that it was made for.
///
/// The arena is a row of slots. Tensors that are never alive together share a slot, which is as
/// large as the largest of them once the inputs' sizes are known.
struct MemoryPlan {
  struct Place {
    enum class Kind : std::uint8_t {
      kSlot,
      kOutput,     ///< In the caller's memory.
      kAllocated,  ///< Its size depends on data, or it leaves a region.
    };
    Kind kind = Kind::kAllocated;
    std::size_t index = 0;  ///< Of the slot or the output.
  };

  std::unordered_map<const Value*, Place> places;
  /// For each slot, the distinct sizes in bytes of the tensors in it.
  std::vector<Dims> slots;
  /// The allocated values that are dead after a node. A region's results, and the values that a
  /// loop carries, belong to the If or Loop instead.
  std::unordered_map<const Node*, std::vector<const Value*>> releases;
};

inline Dim byte_size(const Type& type) {
  return product(type.shape) * static_cast<std::int64_t>(size_of(type.dtype));
}

/// The symbols that are known as soon as the inputs are.
inline std::set<std::string> input_symbols(const Module& module) {
  std::set<std::string> names;
  for (const auto& parameter : module.main.parameters) {
    for (const Dim& extent : parameter->shape) extent.collect_symbols(names);
  }
  return names;
}

}  // namespace ingot::graph
