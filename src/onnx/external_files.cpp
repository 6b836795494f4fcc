#include "onnx/external_files.h"

#include <algorithm>
#include <system_error>

#include "core/fail.h"

namespace ingot::onnx {
namespace {

namespace fs = std::filesystem;

bool lies_within(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

[[noreturn]] void fail_outside(const fs::path& origin, const std::string& location) {
  fail(Code::kInvalidArgument,
       "'{}' keeps weights in '{}', which is outside the model's folder. External data must lie "
       "beside the model or below it",
       origin.string(), location);
}

}  // namespace

fs::path resolve_external_file(const fs::path& origin, const std::string& location) {
  if (location.empty() || location.find('\0') != std::string::npos) {
    fail(Code::kInvalidArgument, "the model is damaged: its external data has no valid location");
  }
  if (origin.empty()) {
    fail(Code::kInvalidArgument,
         "the model keeps weights in the external file '{}', which cannot be found for a model "
         "given as bytes. Give the model's path instead",
         location);
  }
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == "..") fail_outside(origin, location);

  const fs::path folder = fs::absolute(origin).parent_path();
  std::error_code error;
  fs::path file = fs::canonical(folder / relative, error);
  if (error) {
    fail(Code::kNotFound, "'{}' keeps weights in '{}', which cannot be opened: {}", origin.string(),
         (folder / relative).string(), error.message());
  }
  // In the Hugging Face cache, the model and its data are both links into one other folder.
  const bool beside_real_model = file.parent_path() == fs::canonical(origin, error).parent_path();
  if (!beside_real_model && !lies_within(file, fs::canonical(folder, error))) {
    fail_outside(origin, location);
  }
  if (!fs::is_regular_file(file, error)) {
    fail(Code::kInvalidArgument, "'{}' keeps weights in '{}', which is not a regular file",
         origin.string(), location);
  }
  return file;
}

}  // namespace ingot::onnx
