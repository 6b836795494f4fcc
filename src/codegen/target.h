#pragma once

#include <string_view>

namespace ingot::codegen {

/// The instructions that code may use.
struct InstructionSet {
  std::string_view architecture;  ///< As an .ingot file names it.
  std::string_view triple;
  std::string_view cpu;
  std::string_view features;  ///< What the runtime must find, with commas between.
};

/// All that kernels know of a processor.
struct Geometry {
  int vector_bytes;
  int vector_registers;
  bool fused_multiply_add;
  int level2_bytes;  ///< The least that is usual for one core.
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
