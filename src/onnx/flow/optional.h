#pragma once

#include "onnx/datum.h"

namespace ingot::onnx {

/// An optional that may be empty. One that is known to be full is just its content.
struct Optional final : Object {
  /// Known to be empty.
  static Datum none() { return {nullptr, std::make_shared<Optional>()}; }

  [[nodiscard]] std::string describe() const override { return "an optional"; }

  graph::Value* present = nullptr;  ///< A bool scalar; null if it is known to be empty.
  Datum content;                    ///< Meaningless unless `present` is true.
};

}  // namespace ingot::onnx
