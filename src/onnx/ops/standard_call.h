// Lets an operator use one of the default domain on values of its own.
#pragma once

#include <string_view>
#include <vector>

#include "onnx/registry.h"

namespace ingot::onnx {

/// The standard operator `name`, on this node's inputs and attributes.
Outputs as_standard(Node& node, std::string_view name);

/// The first output of the operator `name`, in its newest version. It must exist, and an input or
/// an attribute that it does not take is an error.
Expr call_standard(std::string_view name, const std::vector<Expr>& inputs,
                   Attributes attributes = {});

}  // namespace ingot::onnx
