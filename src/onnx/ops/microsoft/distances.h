#pragma once

#include "onnx/registry.h"

namespace ingot::onnx {

Operators microsoft_distances_operators();

}  // namespace ingot::onnx
