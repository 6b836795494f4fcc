#pragma once

#include "ingot/builder.h"
#include "onnx/builder/signature.h"

namespace ingot::onnx {

/// Gives `node` the attributes, each in the type that `signature` says. Throws for one that is
/// unknown, missing or cannot be converted.
void write_attributes(const Builder::Attributes& attributes, const Signature& signature,
                      proto::NodeProto& node);

void write_tensor(const Tensor& tensor, proto::TensorProto& message);

}  // namespace ingot::onnx
