#pragma once

#include "graph/ops.h"

namespace ingot::graph {

/// The view in which each of `rank` axes follows itself.
inline View identity_view(int rank) {
  View view;
  view.axes.reserve(rank);
  for (int axis = 0; axis < rank; ++axis) view.axes.push_back({axis});
  return view;
}

}  // namespace ingot::graph
