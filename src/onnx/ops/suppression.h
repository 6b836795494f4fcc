// Greedy non-maximum suppression.
#pragma once

#include <optional>

#include "onnx/expr.h"

namespace ingot::onnx {

struct Detections {
  Expr boxes;     ///< [images, boxes, 4]
  bool centered;  ///< Whether a box is a center and a size, rather than two opposite corners.
  Expr scores;    ///< [images, classes, boxes]
  // Scalars:
  Expr most;  ///< How many to keep for each image and class.
  Expr overlap_threshold;
  std::optional<Expr> score_threshold;
};

/// Gives a row of (image, class, box) for each box that is kept, the best of a class first.
Expr suppress_overlaps(const Detections& detections);

}  // namespace ingot::onnx
