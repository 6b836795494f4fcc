// What compile() and the sessions share. A recipe with no data flow is a plain
// compilation.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/session_build.h"
#include "engine/source.h"

namespace ingot {

/// A recipe's model, opened once, since it may be a pipe. Borrows the recipe's bytes.
class OpenModel {
 public:
  /// `threads` is for hashing, and 0 for all. A model that is to be trained is read at once, so
  /// that the source that its session keeps is the one whose executable it gets.
  OpenModel(const SessionRecipe& recipe, int threads);

  /// Until source() is called, of the model's bytes alone, which needs no copy and no parsing. That
  /// is the source's digest only if there is no external data. Nothing for a pipe.
  [[nodiscard]] std::optional<std::string> quick_digest() const;
  /// The first call reads it.
  const std::shared_ptr<const Source>& source();

 private:
  std::optional<File> file_;
  std::span<const std::byte> bytes_;
  int threads_;
  std::shared_ptr<const Source> source_;
};

/// Through the cache, if `settings` say so. A session's result, once saved, is an export.
Executable find_or_compile(const SessionRecipe& recipe, OpenModel& model,
                           const CompileSettings& settings);

/// Always compiles, and leaves the cache alone. A session's file records what it was made for, so
/// that saving it is exporting it.
Executable compile_source(const Source& source, const SessionRecipe& recipe,
                          const CompileSettings& settings);

}  // namespace ingot
