// What compile() and the sessions share. A recipe with no anchors and no data flow is a plain
// compilation.
#pragma once

#include <optional>
#include <string>

#include "engine/session_build.h"
#include "engine/source.h"

namespace ingot {

/// A recipe's model, opened once, since it may be a pipe. Borrows the recipe's bytes.
class OpenModel {
 public:
  /// `threads` is for hashing, and 0 for all.
  OpenModel(const SessionRecipe& recipe, int threads);

  /// Of the model's bytes alone, which needs no copy and no parsing. It is source()'s digest only
  /// if there is no external data. Nothing for a pipe.
  [[nodiscard]] std::optional<std::string> quick_digest() const;
  /// Call once.
  [[nodiscard]] Source source();

 private:
  std::optional<File> file_;
  std::span<const std::byte> bytes_;
  int threads_;
};

/// Through the cache, if `settings` say so.
Executable find_or_compile(const SessionRecipe& recipe, const CompileSettings& settings);

/// Always compiles, and leaves the cache alone. A session's file records what it was made for, so
/// that saving it is exporting it.
Executable compile_source(const Source& source, const SessionRecipe& recipe,
                          const CompileSettings& settings);

}  // namespace ingot
