// The block formats of GGUF files, as ONNX's DequantizePacked defines them.
#pragma once

#include <string_view>

#include "onnx/expr.h"

namespace ingot::onnx {

struct GgufFormat {
  std::string_view name;
  int elements;  ///< Of a block.
  int bytes;
  /// From uint8 [blocks, bytes] to float32 elements, in order but in any shape.
  Expr (*decode)(Expr blocks);
};

/// Throws if there is no such format, or Ingot lacks it.
const GgufFormat& find_gguf_format(std::string_view name);

}  // namespace ingot::onnx
