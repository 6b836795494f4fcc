// Names and files that come from a client.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

namespace ingot::server {

/// Throws unless `name` could be that of a model's folder.
void check_model_name(std::string_view name);

/// Throws unless `path` stays inside the folder that it is appended to.
void check_file_path(std::string_view path);

/// A temporary folder that only this user can enter, and that goes with this object.
class UploadedFolder {
 public:
  /// Checks the paths, and writes each one's contents.
  explicit UploadedFolder(const std::map<std::string, std::string>& files);
  UploadedFolder(const UploadedFolder&) = delete;
  UploadedFolder& operator=(const UploadedFolder&) = delete;
  ~UploadedFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  UploadedFolder();

  std::filesystem::path path_;
};

}  // namespace ingot::server
