#include "onnx/not_a_model.h"

#include <array>

#include "core/fail.h"

namespace ingot::onnx {
namespace {

struct Signature {
  std::string_view prefix;
  std::string_view verdict;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {"version https://git-lfs",
     "is a Git LFS pointer, not an ONNX model. Fetch the model with `git lfs pull`"},
    {"\177ELF", "is native code, such as an .ingot file, not an ONNX model"},
    {"\37\213", "is compressed with gzip, not an ONNX model. Decompress it first"},
});

/// Other frameworks' files that are plain to see. The server, sessions and C++ take only ONNX.
std::string_view convertible_kind(std::string_view start) {
  if (start.starts_with("PK\3\4")) return "a ZIP archive, such as a PyTorch or Keras file";
  if (start.starts_with("\211HDF")) return "an HDF5 file, such as a Keras model";
  if (start.size() > 4 && start.substr(4).starts_with("TFL3")) return "a TensorFlow Lite model";
  if (start.starts_with('{') && start.substr(0, 40).find("learner") != std::string_view::npos) {
    return "an XGBoost model";
  }
  if (start.size() > 1 && start[0] == '\200' && start[1] >= 2 && start[1] <= 5) return "a pickle";
  return {};
}

}  // namespace

std::string describe_model(const std::filesystem::path& origin) {
  return origin.empty() ? "the model" : fmt::format("'{}'", origin.string());
}

void fail_not_a_model(const std::filesystem::path& origin, std::string_view start,
                      std::string_view symptom) {
  const std::string model = describe_model(origin);
  if (start.empty()) fail(Code::kInvalidArgument, "{} is empty, not an ONNX model", model);
  for (const auto& [prefix, verdict] : kSignatures) {
    if (start.starts_with(prefix)) fail(Code::kInvalidArgument, "{} {}", model, verdict);
  }
  if (const std::string_view kind = convertible_kind(start); !kind.empty()) {
    fail(Code::kInvalidArgument,
         "{} is {}, not an ONNX model. Give its path to `ingot compile` or `ingot.convert`, which "
         "convert other frameworks' models, and use the result",
         model, kind);
  }
  fail(Code::kInvalidArgument, "{} is truncated, damaged or not an ONNX model: {}", model, symptom);
}

}  // namespace ingot::onnx
