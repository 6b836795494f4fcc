#pragma once

#include <string_view>

namespace ingot::codegen {

/// The instructions that code may use.
struct InstructionSet {
  std::string_view architecture;  ///< As an .ingot file names it.
  std::string_view triple;
  std::string_view cpu;
  std::string_view features;    ///< What the runtime must find, with commas between.
  std::string_view extensions;  ///< Those that `cpu` does not imply, as LLVM names them.
};

/// All that kernels know of a processor.
struct Geometry {
  int vector_bytes;
  int vector_registers;
  bool fused_multiply_add;
  int level2_bytes;  ///< The least that is usual for one core.
  /// How many products of narrow integers one instruction adds to a lane: 4 of bytes, 2 of int16.
  int dot_product_terms;
};

struct Target {
  std::string_view name;
  InstructionSet instructions;
  Geometry geometry;
};

/// Ignores letter case. Throws for an unknown name, listing the known ones. Targets live for ever,
/// and of two the better has the lower address.
const Target& find_target(std::string_view name);

}  // namespace ingot::codegen
