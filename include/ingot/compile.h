#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

#include "ingot/compile_options.h"
#include "ingot/executable.h"

namespace ingot {

/// How a compilation is carried out. None of it changes the executable.
struct CompileSettings {
  bool cache = true;
  /// Empty for INGOT_CACHE_DIR, else the XDG cache folder.
  std::filesystem::path cache_dir;
  /// A folder for the IR after each pass. Giving one compiles even if the cache has the model.
  std::filesystem::path dump_ir;
  /// Called on the caller's thread, at least ten times a second while the compiler works. Throwing
  /// stops the compilation.
  std::function<void(std::string_view stage, double fraction)> progress;
  LoadOptions load = {.allow_foreign = true};
};

/// Compiles an ONNX model in a child process, or takes it from the cache. Thread-safe.
Executable compile(const std::filesystem::path& model, const CompileOptions& options = {},
                   const CompileSettings& settings = {});
Executable compile(std::span<const std::byte> model, const CompileOptions& options = {},
                   const CompileSettings& settings = {});

}  // namespace ingot
