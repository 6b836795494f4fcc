#include "server/backends/python/settings.h"

#include <algorithm>
#include <optional>
#include <string>

#include "core/fail.h"
#include "core/parse_whole.h"

namespace ingot::server {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> take(const BackendSetup& setup, const std::string& key) {
  auto parameter = setup.parameters.extract(key);
  if (parameter.empty()) return {};
  return std::move(parameter.mapped());
}

fs::path environment_path(std::string text, const fs::path& model_folder) {
  if (text.empty()) {
    fail(Code::kInvalidArgument,
         "parameter 'EXECUTION_ENV_PATH' is empty. Give an environment's path, or remove it");
  }
  constexpr std::string_view kModelFolder = "$$TRITON_MODEL_DIRECTORY";
  if (const std::size_t at = text.find(kModelFolder); at != std::string::npos) {
    text.replace(at, kModelFolder.size(), model_folder.native());
  }
  return text;
}

fs::path socket_path(std::string_view text) {
  constexpr std::string_view kScheme = "ipc://";
  if (!text.starts_with(kScheme) || text == kScheme || text.find('\0') != std::string_view::npos) {
    fail(Code::kInvalidArgument, "parameter 'shared-memory-socket' is {:?}. Expected ipc://PATH",
         text);
  }
  return fs::absolute(text.substr(kScheme.size()));
}

}  // namespace

WorkerSettings take_settings(const BackendSetup& setup, const PythonOptions& options) {
  WorkerSettings settings{.options = options};
  // The loader acts on it, through Model::takes_gpu_inputs.
  if (const auto text = take(setup, "FORCE_CPU_ONLY_INPUT_TENSORS");
      text && text != "yes" && text != "no") {
    fail(Code::kInvalidArgument,
         "parameter 'FORCE_CPU_ONLY_INPUT_TENSORS' is {:?}. Expected \"yes\" or \"no\"", *text);
  }
  if (const auto text = take(setup, "EXECUTE_TIMEOUT_SECONDS")) {
    settings.options.execute_timeout =
        parse_time_limit("parameter 'EXECUTE_TIMEOUT_SECONDS'", *text);
  }
  if (const auto text = take(setup, "shared-memory-socket")) settings.socket = socket_path(*text);
  if (const auto text = take(setup, "EXECUTION_ENV_PATH")) {
    settings.environment = environment_path(*text, fs::absolute(setup.folder).parent_path());
  }
  if (!settings.socket.empty() && !settings.environment.empty()) {
    fail(Code::kInvalidArgument,
         "a model with the parameter 'shared-memory-socket' runs in the program that listens "
         "there, so 'EXECUTION_ENV_PATH' cannot apply. Remove one of them");
  }
  return settings;
}

std::chrono::milliseconds parse_time_limit(std::string_view what, std::string_view text) {
  double seconds = 0;
  if (!parse_whole(text, seconds) || !(seconds >= 0)) {
    fail(Code::kInvalidArgument, "{} is {:?}. Give a number of seconds, or 0 for no limit", what,
         text);
  }
  constexpr double kDecades = 1e9;
  return std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(std::min(seconds, kDecades)));
}

}  // namespace ingot::server
