#include "core/fail.h"
#include "passes/lowering.h"

namespace ingot::passes {

Lazy lower_op(const graph::Trees&, const Lowering&) { fail(Code::kInternal, "not written"); }

}  // namespace ingot::passes
