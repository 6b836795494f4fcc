#include "core/fail.h"
#include "passes/lowering.h"

namespace ingot::passes {

Lazy lower_op(const graph::ArgSort&, const Lowering&) { fail(Code::kInternal, "not written"); }
Lazy lower_op(const graph::Random&, const Lowering&) { fail(Code::kInternal, "not written"); }

}  // namespace ingot::passes
