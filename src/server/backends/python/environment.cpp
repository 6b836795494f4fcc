#include "server/backends/python/environment.h"

#include <unistd.h>

#include <string>
#include <system_error>

#include "core/environment.h"
#include "core/fail.h"
#include "engine/package.h"
#include "server/backends/python/unpacked_archive.h"

namespace ingot::server {
namespace {

namespace fs = std::filesystem;

fs::path worker_script() {
  // A prefix from `cmake --install` is no Python package.
  const bool is_python = fs::exists(package_folder() / "__init__.py");
  return package_folder() / (is_python ? "_worker" : "share/ingot/_worker") / "__main__.py";
}

bool is_program(const fs::path& path) { return access(path.c_str(), X_OK) == 0; }

fs::path own_interpreter() {
  if (const auto found = package_interpreter()) return *found;
  fail(Code::kNotFound,
       "cannot find the Python that '{}' is installed in. Name one that has NumPy with "
       "--backend-config python,interpreter=PATH, or give the model an EXECUTION_ENV_PATH",
       package_folder().native());
}

Command command_in(const fs::path& root) {
  constexpr std::string_view kServersOwn[] = {
      "PATH", "PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE", "VIRTUAL_ENV", "CONDA_PREFIX"};
  Command command{
      .program = root / "bin" / (is_program(root / "bin/python") ? "python" : "python3"),
      .arguments = {worker_script()},
      .environment = environment_without(kServersOwn)};
  const std::string path = environment_variable("PATH");
  const bool is_conda = fs::exists(root / "conda-meta");
  command.environment.insert(
      command.environment.end(),
      {fmt::format("PATH={}/bin:{}", root.native(), path.empty() ? "/usr/bin:/bin" : path),
       fmt::format("{}={}", is_conda ? "CONDA_PREFIX" : "VIRTUAL_ENV", root.native()),
       "PYTHONNOUSERSITE=1"});
  return command;
}

/// Some of conda's packages work only with the variables that their scripts set.
Command after_activation_scripts(Command command) {
  constexpr const char* kActivate =
      R"(for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do )"
      R"([ ! -f "$script" ] || . "$script" 3>&-; done; exec "$0" "$@")";
  command.arguments.insert(command.arguments.begin(), {"-c", kActivate, command.program});
  command.program = "bash";
  return command;
}

}  // namespace

Environment server_environment(const fs::path& interpreter) {
  return {.command = {.program = interpreter.empty() ? own_interpreter() : interpreter,
                      .arguments = {worker_script()},
                      .environment = environment_without({})}};
}

Environment model_environment(const fs::path& path,
                              const std::function<void()>& check_interruption) {
  Environment environment;
  fs::path root = fs::absolute(path);
  std::error_code ignored;
  if (fs::is_regular_file(root, ignored)) {
    const auto archive = UnpackedArchive::of(root, check_interruption);
    root = archive->path();
    environment.files = archive;
  } else if (!fs::is_directory(root, ignored)) {
    fail(Code::kNotFound,
         "parameter 'EXECUTION_ENV_PATH': there is no folder or archive '{}'. "
         "$$TRITON_MODEL_DIRECTORY stands for the model's folder",
         root.native());
  }
  environment.command = command_in(root);
  if (!is_program(environment.command.program)) {
    fail(Code::kInvalidArgument,
         "parameter 'EXECUTION_ENV_PATH': '{}' has no bin/python at its top that can be run{}. "
         "Give a virtual or a conda environment, or an archive of its contents",
         path.native(), environment.files ? fmt::format(" from '{}'", root.native()) : "");
  }
  if (fs::exists(root / "conda-meta") && fs::exists(root / "etc/conda/activate.d")) {
    environment.command = after_activation_scripts(std::move(environment.command));
  }
  return environment;
}

}  // namespace ingot::server
