// Lets an operator use one of the default domain on values of its own.
#pragma once

#include <string_view>
#include <vector>

#include "onnx/node.h"

namespace ingot::onnx {

/// The first output of the operator `name`, in its newest version. It must exist, and an input or
/// an attribute that it does not take is an error.
Expr call_standard(std::string_view name, const std::vector<Expr>& inputs,
                   Attributes attributes = {});

}  // namespace ingot::onnx
