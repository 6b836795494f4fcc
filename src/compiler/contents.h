#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/generate.h"
#include "compiler/training.h"

namespace ingot::compiler {

/// What an .ingot file holds.
struct Contents {
  std::vector<passes::Program> programs;   ///< Lowered, and "main" first.
  std::vector<graph::MemoryPlan> plans;    ///< One for each.
  std::vector<codegen::Variant> variants;  ///< Best first.
  std::optional<std::string> batching_obstacle;
  std::optional<Training> training;
  std::string source_digest;
  std::string report;
  std::string session_record;  ///< Empty for none.
};

}  // namespace ingot::compiler
