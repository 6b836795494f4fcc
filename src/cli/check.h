// `ingot check`. ONNX Runtime is a Python package, so the comparison is python/ingot/_check.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/compile_flags.h"

namespace ingot::cli {

struct CheckFlags {
  std::optional<std::string> reference;
  std::optional<double> rtol;
  std::optional<double> atol;

  void add_to(CLI::App& app);
};

/// Compiles or loads the model, and then replaces this process with the interpreter. `inputs` are
/// of the form NAME=FILE.npy.
[[noreturn]] void check_model(const std::filesystem::path& model,
                              const std::vector<std::string>& inputs, const CheckFlags& check,
                              const CompileFlags& flags);

}  // namespace ingot::cli
