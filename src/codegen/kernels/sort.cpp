#include "codegen/kernels/kernels.h"
#include "core/fail.h"

namespace ingot::codegen {

void emit_stage(StageContext&, const graph::SortAnchor&) { fail(Code::kInternal, "not written"); }

}  // namespace ingot::codegen
