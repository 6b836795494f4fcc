#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "codegen/generate.h"

namespace ingot::compiler {

/// What an .ingot file holds. It borrows the module, for its signature, and the variants.
struct Contents {
  const graph::Module& module;
  std::span<const codegen::Variant> variants;  ///< Best first.
  std::string source_digest;
  std::optional<std::string> batching_obstacle;
  std::string report;
  std::string session_record;  ///< Empty for none.
};

/// Writes the format of ingot/format.h. Equal contents give equal bytes.
void write_container(const std::filesystem::path& path, const Contents& contents);

}  // namespace ingot::compiler
