#pragma once

#include <cstdint>
#include <unordered_map>

#include "onnx/model.h"
#include "onnx/registry.h"
#include "onnx/schedule.h"

namespace ingot::onnx {

/// What a node calls: one of Ingot's operators, or else one of the model's functions.
struct Callee {
  const Operator* op = nullptr;
  std::int64_t opset = 0;
  const FunctionDef* function = nullptr;
};

/// Covers every graph and node that the model's outputs need. It points into the model.
struct Plan {
  Schedules schedules;
  std::unordered_map<const NodeDef*, Callee> callees;
};

/// Checks the model's structure and opsets. One error lists all operators that Ingot lacks.
Plan plan_import(const ModelDef& model);

}  // namespace ingot::onnx
