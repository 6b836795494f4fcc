// The forward and backward passes of one micro-batch, while they are still one graph.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "ingot/training_options.h"
#include "passes/training/program.h"

namespace ingot::passes {

struct Step {
  Program program;
  /// The forward node whose rule made each backward node, or null. Forward nodes come first in the
  /// graph, and are not here.
  std::unordered_map<const graph::Node*, const graph::Node*> origins;

  [[nodiscard]] bool is_forward(const graph::Node* node) const { return !origins.contains(node); }
};

/// A number for each forward node, from 0 and without gaps. None uses what a later part computes.
struct Parts {
  std::unordered_map<const graph::Node*, int> of;
  int count = 1;
};

/// The stages in `marks`, which go by the nodes' sources, or if there are none, at most `most`
/// stages of about equal work.
Parts find_stages(const Step& step, const std::map<std::string, std::int64_t>& marks, int most);

/// Cuts each of `stages` into segments, where little is alive, so that the activations of one
/// segment and those at all the cuts take the least memory.
Parts find_segments(const Step& step, const Parts& stages);

/// Has backward nodes use copies of forward nodes, and keep only what crosses between `segments`.
void recompute(Step& step, const Parts& segments);

/// The programs of a micro-batch, as ingot/format.h lists them. Counts the stashes between them.
std::vector<Program> split(const Step& step, const Parts& stages, std::size_t& stash_count);

}  // namespace ingot::passes
