#include "cli/serve/sagemaker.h"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "core/environment.h"
#include "core/fail.h"
#include "core/parse_whole.h"
#include "server/repository/listing.h"

namespace ingot::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDefaultModel = "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME";
constexpr const char* kInferenceType = "SAGEMAKER_TRITON_INFERENCE_TYPE";

bool is_unset_or(const char* name, const char* usual) {
  const std::string value = environment_variable(name);
  return value.empty() || strcasecmp(value.c_str(), usual) == 0;
}

std::uint16_t port_from_environment() {
  const std::string text = environment_variable("SAGEMAKER_BIND_TO_PORT");
  std::uint16_t port = kSageMakerPort;
  if (!text.empty() && !parse_whole(text, port)) {
    fail(Code::kInvalidArgument, "SAGEMAKER_BIND_TO_PORT must be a port's number, got '{}'", text);
  }
  return port;
}

/// Sorted. Hidden ones are left out, such as the "._model.onnx" of an archive made on a Mac.
std::vector<fs::path> files_ending_in(const fs::path& folder, const char* extension) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    if (entry.is_regular_file() && !path.filename().string().starts_with('.') &&
        strcasecmp(path.extension().c_str(), extension) == 0) {
      files.push_back(path);
    }
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

SageMakerSettings read_sagemaker_environment() {
  if (!is_unset_or("SAGEMAKER_MULTI_MODEL", "false")) {
    fail(Code::kUnsupported,
         "SAGEMAKER_MULTI_MODEL is set, but multi-model endpoints are not supported. Create the "
         "model in SingleModel mode");
  }
  if (!is_unset_or(kInferenceType, "infer")) {
    fail(Code::kUnsupported,
         "{} is '{}', but /invocations only infers. Unset it, and send the inputs by name",
         kInferenceType, environment_variable(kInferenceType));
  }
  SageMakerSettings settings{port_from_environment(), environment_variable(kDefaultModel)};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    if (name.starts_with("SAGEMAKER_TRITON_") && name != kDefaultModel && name != kInferenceType) {
      settings.ignored.emplace_back(name);
    }
  }
  return settings;
}

std::optional<fs::path> find_model_file(const fs::path& folder, const std::string& name) {
  if (fs::exists(folder / "config.pbtxt")) {
    fail(Code::kInvalidArgument,
         "'{}' has a config.pbtxt at its top. Put the model's files in a folder of its name",
         folder.string());
  }
  if (!name.empty() && fs::is_directory(folder / name)) return {};
  // An executable was compiled from any ONNX file beside it.
  for (const char* extension : {".ingot", ".onnx"}) {
    const std::vector<fs::path> files = files_ending_in(folder, extension);
    if (files.empty()) continue;
    if (files.size() == 1) return files[0];
    std::vector<std::string> stems;
    for (const fs::path& file : files) {
      if (stems.emplace_back(file.stem().string()) == (name.empty() ? "model" : name)) return file;
    }
    fail(Code::kInvalidArgument, "'{}' has the models '{}'. Name one of them in {}",
         folder.string(), fmt::join(stems, "', '"), kDefaultModel);
  }
  if (server::list_models({&folder, 1}).folders.empty()) {
    fail(Code::kNotFound,
         "'{}' holds no model. Expected an unpacked archive with model.ingot, an .onnx file, or a "
         "repository's folder for each model",
         folder.string());
  }
  return {};
}

}  // namespace ingot::cli
