#pragma once

#include <string_view>

#include "ingot/dtype.h"

namespace ingot::server {

/// The Open Inference Protocol's name, such as "FP32".
constexpr std::string_view datatype_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return "BOOL";
    case DType::kInt8:
      return "INT8";
    case DType::kInt16:
      return "INT16";
    case DType::kInt32:
      return "INT32";
    case DType::kInt64:
      return "INT64";
    case DType::kUInt8:
      return "UINT8";
    case DType::kUInt16:
      return "UINT16";
    case DType::kUInt32:
      return "UINT32";
    case DType::kUInt64:
      return "UINT64";
    case DType::kFloat16:
      return "FP16";
    case DType::kBFloat16:
      return "BF16";
    case DType::kFloat32:
      return "FP32";
    case DType::kBytes:
      return "BYTES";
    case DType::kFloat64:
      break;
  }
  return "FP64";
}

/// The protocol carries 16-bit floats only as binary data.
constexpr bool has_json_form(DType dtype) {
  return dtype != DType::kFloat16 && dtype != DType::kBFloat16;
}

}  // namespace ingot::server
