// What the files that implement lang.h share. Kernels never include this.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "codegen/lang.h"

namespace ingot::codegen {

/// The builder of the function being defined.
llvm::IRBuilder<>& ir();

/// How a value is held in registers: a bool is one bit there, and a byte in memory.
llvm::Type* register_type(DType dtype, int lanes = 1);
llvm::Type* word_type();

/// `value` with the dtype and lanes of `like`, if it is a literal or a scalar.
Expr coerce(Expr value, DType dtype, int lanes);

}  // namespace ingot::codegen
