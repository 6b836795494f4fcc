#include "server/repository/uploaded_folder.h"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "core/fail.h"
#include "core/log.h"
#include "engine/file.h"

namespace ingot::server {
namespace {

namespace fs = std::filesystem;

/// Leaves room below PATH_MAX for the temporary folder's own path.
constexpr std::size_t kMaxPathSize = 1024;

bool is_file_name(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." &&
         name.find('/') == std::string_view::npos && name.find('\0') == std::string_view::npos;
}

}  // namespace

void check_model_name(std::string_view name) {
  if (!is_file_name(name) || name.starts_with('.')) {
    fail(
        Code::kInvalidArgument,
        "{:?} is not a model's name, which is that of a folder: 1 to {} bytes, without '/' or NUL, "
        "and not starting with '.'",
        name.substr(0, kMaxPathSize), NAME_MAX);
  }
}

void check_file_path(std::string_view path) {
  const auto is_plain = [](const fs::path& part) { return is_file_name(part.native()); };
  if (path.empty() || path.size() > kMaxPathSize ||
      !std::ranges::all_of(fs::path(path), is_plain)) {
    fail(Code::kInvalidArgument,
         "the file {:?} is not inside the model's folder: expected a relative path such as "
         "\"1/model.onnx\", of at most {} bytes and without '.' or '..' as a part",
         path.substr(0, kMaxPathSize), kMaxPathSize);
  }
}

UploadedFolder::UploadedFolder() {
  std::error_code error;
  std::string pattern = fs::temp_directory_path(error) / "ingot-upload-XXXXXX";
  if (error) {
    fail(Code::kUnavailable, "there is no temporary folder for the files ({}): set TMPDIR",
         error.message());
  }
  if (mkdtemp(pattern.data()) == nullptr) fail_with_errno("create", pattern);
  path_ = pattern;
}

// Since it delegates, the destructor runs even if this throws.
UploadedFolder::UploadedFolder(const std::map<std::string, std::string>& files) : UploadedFolder() {
  for (const auto& [name, contents] : files) {
    check_file_path(name);
    const fs::path path = path_ / name;
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    if (error) {
      fail(Code::kInvalidArgument, "cannot make a folder for the file '{}': {}", name,
           error.message());
    }
    File(path, O_WRONLY | O_CREAT | O_EXCL).write(std::as_bytes(std::span(contents)));
  }
}

UploadedFolder::~UploadedFolder() {
  std::error_code error;
  fs::remove_all(path_, error);
  if (error) log::warning("cannot remove '{}': {}", path_.native(), error.message());
}

}  // namespace ingot::server
