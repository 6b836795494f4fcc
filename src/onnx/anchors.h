#pragma once

#include <string>
#include <vector>

#include "onnx/model.h"

namespace ingot::onnx {

/// Makes `anchors` the outputs of `graph`. Throws, with the nearest names, for one that is none of
/// its inputs, initializers or nodes' outputs.
void set_anchors(GraphDef& graph, const std::vector<std::string>& anchors);

/// Throws, with the nearest names, unless the graph has that tensor. `place` starts the message.
void check_tensor(const GraphDef& graph, std::string_view place, const std::string& name);
/// Likewise unless `name` is among `names`, each of which is a `kind`.
void check_name(const std::vector<std::string>& names, std::string_view place,
                std::string_view kind, const std::string& name);

}  // namespace ingot::onnx
