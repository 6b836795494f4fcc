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
    {"PK\3\4", "is a ZIP archive, such as a PyTorch checkpoint, not an ONNX model"},
    {"\37\213", "is compressed with gzip, not an ONNX model. Decompress it first"},
});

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
  fail(Code::kInvalidArgument, "{} is truncated, damaged or not an ONNX model: {}", model, symptom);
}

}  // namespace ingot::onnx
