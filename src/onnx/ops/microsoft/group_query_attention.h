// ONNX Runtime's GroupQueryAttention, whose cache has a length of its own for each row.
#pragma once

#include "onnx/registry.h"

namespace ingot::onnx {

Outputs group_query_attention(Node& node);

}  // namespace ingot::onnx
