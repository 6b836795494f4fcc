#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/file.h"

namespace ingot {

namespace onnx {
struct ModelDef;
}

/// A model as it is compiled: a private copy of its bytes, which nobody can change between hashing
/// and compiling, and its external data, which is too large to copy and is checked instead.
class Source {
 public:
  /// Reads `model` to its end; it may be a pipe. `threads` is for hashing, and 0 for all.
  Source(File& model, int threads);
  Source(std::span<const std::byte> model, int threads);

  [[nodiscard]] const File& copy() const { return copy_; }
  /// Empty if the model came as bytes.
  [[nodiscard]] const std::filesystem::path& origin() const { return origin_; }
  /// Of the model and its external data. With none, it is digest_contents() of the model.
  [[nodiscard]] const std::string& digest() const { return digest_; }

  /// Where this process can open the copy.
  [[nodiscard]] std::filesystem::path path() const;
  /// The whole model, external data included.
  [[nodiscard]] onnx::ModelDef read() const;

  [[nodiscard]] bool has_external_data() const { return !externals_.empty(); }
  /// Throws if external data has been written or replaced since it was hashed.
  void check_unchanged() const;
  /// A file of external data whose contents are no longer those that were hashed, if there is one.
  [[nodiscard]] std::optional<std::filesystem::path> altered_data() const;
  [[nodiscard]] bool keeps_data_in(const std::filesystem::path& path) const;
  /// Throws if writing `path` would replace external data.
  void check_not_its_data(const std::filesystem::path& path) const;

 private:
  struct External {
    std::filesystem::path path;
    std::string digest;
    std::string identity;
  };

  [[nodiscard]] External examine(const std::filesystem::path& path) const;
  void hash();

  File copy_;
  std::filesystem::path origin_;
  int threads_;
  std::vector<External> externals_;
  std::string digest_;
};

}  // namespace ingot
