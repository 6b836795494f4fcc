#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ingot::onnx {

/// How messages name the model at `origin`, which is empty if it came as bytes.
std::string describe_model(const std::filesystem::path& origin);

/// Throws for a file that is no whole ONNX model, saying what it is if its first bytes tell.
[[noreturn]] void fail_not_a_model(const std::filesystem::path& origin, std::string_view start,
                                   std::string_view symptom);

}  // namespace ingot::onnx
