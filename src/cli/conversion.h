#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/child_process.h"
#include "engine/file.h"
#include "ingot/compile.h"

namespace ingot::cli {

struct ConversionSettings {
  std::vector<std::string> example;  ///< Each is NAME=FILE.npy.
  bool allow_code = false;
  bool verify = true;
};

/// Another framework's model as a temporary ONNX file, which lasts as long as this object. Python
/// converts it, in python/ingot/_convert/__main__.py.
class Conversion {
 public:
  /// Waits for the result, which has `options.dims` and `options.shapes` applied.
  Conversion(const std::filesystem::path& model, const ConversionSettings& conversion,
             const CompileOptions& options, const CompileSettings& settings);
  Conversion(const Conversion&) = delete;
  Conversion& operator=(const Conversion&) = delete;
  ~Conversion() { finish(); }

  [[nodiscard]] const std::filesystem::path& onnx() const { return onnx_; }

 private:
  /// Lets Python remove its files, and returns its status as waitpid does.
  int finish();

  std::optional<File> channel_;
  std::optional<ChildProcess> python_;
  std::filesystem::path onnx_;
};

}  // namespace ingot::cli
