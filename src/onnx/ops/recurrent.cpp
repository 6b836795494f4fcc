#include <array>

#include "core/fail.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

constexpr std::array<Operator, 0> kOperators = {};

}  // namespace

Operators recurrent_operators() { return kOperators; }

}  // namespace ingot::onnx
