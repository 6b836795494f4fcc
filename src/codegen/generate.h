#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/weights.h"
#include "core/switches.h"
#include "core/target.h"
#include "graph/memory_plan.h"

namespace ingot::codegen {

/// An ELF image that runs wherever it is mapped whole: it imports nothing and needs no relocation.
struct Image {
  std::string bytes;
  std::vector<std::uint64_t> entries;  ///< The offset of each program.
};

struct Variant {
  Target target;
  Image image;
  Weights weights;
};

/// A lowered model and its plan, both borrowed.
struct Source {
  const graph::Module* module;
  const graph::MemoryPlan* plan;
};

/// Receives a listing with the file extension that suits it.
using Listing = std::function<void(std::string_view extension, std::string_view text)>;

/// Compiles programs that share their weights. `listing`, if given, gets the LLVM IR and the
/// assembly. Not thread-safe, as the linker is not.
Variant generate(std::span<const Source> programs, const Target& target, const Switches& switches,
                 const Listing& listing = nullptr);

}  // namespace ingot::codegen
