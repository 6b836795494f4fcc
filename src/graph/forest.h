// An ensemble of decision trees, laid out for its kernel.
#pragma once

#include "graph/dim.h"

namespace ingot::graph {

struct Forest {
  /// Roughly how many comparisons one row takes.
  std::int64_t comparisons = 0;
};

}  // namespace ingot::graph
