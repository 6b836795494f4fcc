#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "codegen/weights.h"
#include "core/switches.h"
#include "core/target.h"
#include "graph/memory_plan.h"

namespace ingot::codegen {

/// An ELF image that runs wherever it is mapped whole: it imports nothing and needs no relocation.
struct Image {
  std::string bytes;
  std::uint64_t entry = 0;  ///< The offset of the program.
};

struct Variant {
  Target target;
  Image image;
  Weights weights;
};

/// Receives a listing with the file extension that suits it.
using Listing = std::function<void(std::string_view extension, std::string_view text)>;

/// Compiles a lowered model. `listing`, if given, gets the LLVM IR and the assembly. Not
/// thread-safe, as the linker is not.
Variant generate(const graph::Module& module, const graph::MemoryPlan& plan, const Target& target,
                 const Switches& switches, const Listing& listing = nullptr);

}  // namespace ingot::codegen
