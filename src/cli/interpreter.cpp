#include "cli/interpreter.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "core/fail.h"
#include "engine/file.h"
#include "engine/package.h"

namespace ingot::cli {
namespace {

namespace fs = std::filesystem;

/// `-m` would import a torch.py that lies beside a downloaded model, and `-P` needs Python 3.11.
constexpr const char* kRunModule =
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)";

fs::path installed_interpreter() {
  if (const auto found = package_interpreter()) return *found;
  fail(Code::kNotFound,
       "this needs Python, and the one that '{}' is installed in cannot be found. Use the `ingot` "
       "command that pip installs from the wheel or the repository",
       package_folder().native());
}

}  // namespace

PythonCommand python_command(std::string_view module, const std::vector<std::string>& arguments) {
  PythonCommand command = {
      .program = installed_interpreter(),
      .arguments = {"-c", kRunModule, package_folder().parent_path(), std::string(module)}};
  command.arguments.insert(command.arguments.end(), arguments.begin(), arguments.end());
  return command;
}

void hand_over_to_python(std::string_view module, const std::vector<std::string>& arguments) {
  auto [program, words] = python_command(module, arguments);
  words.insert(words.begin(), program);
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  std::fflush(nullptr);
  execv(argv[0], argv.data());
  fail_with_errno("start", program);
}

}  // namespace ingot::cli
