#pragma once

namespace llvm {
class Module;
}

namespace ingot::codegen {

/// Defines the functions that LLVM calls where ARMv7 has no instruction: integer division, and
/// conversions between floats and 64-bit integers. An image cannot import them from libgcc.
void add_arm_helpers(llvm::Module& module);

}  // namespace ingot::codegen
