#pragma once

#include "ingot/executable.h"
#include "onnx/model.h"

namespace ingot {

/// Exporters merge tensors whose values are equal. That is harmless in inference, but in training
/// it ties them. Only the user knows whether a tie is meant, so this warns of those that look
/// merged.
void warn_of_merged_weights(const onnx::GraphDef& graph, const Executable& executable);

}  // namespace ingot
