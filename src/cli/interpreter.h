// Starts modules of the `ingot` package, for the commands that need Python.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::cli {

struct PythonCommand {
  std::filesystem::path program;
  std::vector<std::string> arguments;
};

/// `python -m MODULE ARGUMENTS...` in the interpreter that Ingot is installed in, but without the
/// working folder on the module path. Throws if there is no such interpreter.
PythonCommand python_command(std::string_view module, const std::vector<std::string>& arguments);

/// Replaces this process with that command.
[[noreturn]] void hand_over_to_python(std::string_view module,
                                      const std::vector<std::string>& arguments);

}  // namespace ingot::cli
