#pragma once

#include <string>
#include <vector>

#include "onnx/model.h"

namespace ingot::onnx {

/// Makes `anchors` the outputs of `graph`. Throws, with the nearest names, for one that is none of
/// its inputs, initializers or nodes' outputs.
void set_anchors(GraphDef& graph, const std::vector<std::string>& anchors);

}  // namespace ingot::onnx
