// Tensors of the types that are narrower than any DType, such as INT4 and FLOAT8E4M3FN.
#pragma once

#include "onnx/datum.h"
#include "onnx/model.h"

namespace ingot::onnx {

Datum narrow_constant(graph::Builder& builder, const NarrowTensor& tensor);

}  // namespace ingot::onnx
