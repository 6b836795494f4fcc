#include "onnx/narrow.h"

#include "core/fail.h"

namespace ingot::onnx {

Datum narrow_constant(graph::Builder&, const NarrowTensor&) {
  fail(Code::kInternal, "not written");
}

}  // namespace ingot::onnx
