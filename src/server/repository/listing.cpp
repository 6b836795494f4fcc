#include "server/repository/listing.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <system_error>
#include <utility>

#include "core/fail.h"
#include "engine/digest.h"

namespace ingot::server {
namespace {

namespace fs = std::filesystem;

/// Sorted by name.
std::vector<fs::path> children_of(const fs::path& folder, std::error_code& error) {
  std::vector<fs::path> children;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    children.push_back(entry->path());
  }
  std::ranges::sort(children);
  return children;
}

bool is_model_folder(const fs::path& path) {
  const std::string name = path.filename();
  if (name.starts_with('.') || name == "lost+found") return false;
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) return S_ISDIR(status.st_mode);
  // A link to nothing is a stray file. After any other error, a model may well be there still.
  return errno != ENOENT && errno != ENOTDIR && errno != ELOOP;
}

/// Describes each file below a folder in one line, and enters no folder twice.
class FolderWalk {
 public:
  explicit FolderWalk(std::vector<std::string>& lines) : lines_(lines) {}

  /// Keeps a link upwards from drawing in the other models, or the whole disk.
  void skip_parents_of(const fs::path& folder) {
    std::error_code ignored;
    for (fs::path path = fs::canonical(folder, ignored); path.has_relative_path();) {
      path = path.parent_path();
      if (struct stat status{}; stat(path.c_str(), &status) == 0) is_new(status);
    }
  }

  void visit(const fs::path& path) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) {
      const int error = errno;
      lines_.push_back(fmt::format("{} error {}", path.native(), error));
    } else if (!S_ISDIR(status.st_mode)) {
      // Unlike the modification time, the change time cannot be set back, as `cp -p` would.
      lines_.push_back(fmt::format("{} {} {} {}.{} {}.{}", path.native(), status.st_size,
                                   status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                                   status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
    } else {
      std::error_code error;
      if (is_new(status)) {
        for (const fs::path& child : children_of(path, error)) {
          if (child.filename() != "__pycache__") visit(child);
        }
      }
      lines_.push_back(fmt::format("{} folder {}", path.native(), error.value()));
    }
  }

 private:
  bool is_new(const struct stat& folder) {
    return entered_.emplace(folder.st_dev, folder.st_ino).second;
  }

  std::vector<std::string>& lines_;
  std::set<std::pair<dev_t, ino_t>> entered_;
};

}  // namespace

Listing list_models(std::span<const fs::path> repositories) {
  Listing listing;
  for (const fs::path& repository : repositories) {
    std::error_code error;
    const std::vector<fs::path> children = children_of(repository, error);
    if (error) {
      listing.unreadable[repository] = error.message();
      continue;
    }
    for (const fs::path& child : children) {
      if (is_model_folder(child)) listing.folders[child.filename()].push_back(child);
    }
  }
  return listing;
}

fs::path folder_of(const Listing& listing, const std::string& name) {
  const auto found = listing.folders.find(name);
  // The messages begin with Triton's words.
  if (found == listing.folders.end()) {
    std::string message = "failed to poll from model repository: no folder has that name";
    for (const auto& [repository, why] : listing.unreadable) {
      message += fmt::format(", and '{}' cannot be read: {}", repository.native(), why);
    }
    throw Error(Code::kNotFound, message);
  }
  const std::vector<fs::path>& folders = found->second;
  if (folders.size() > 1) {
    fail(Code::kInvalidArgument,
         "model appears in two or more repositories, as '{}' and '{}': rename or remove one",
         folders[0].native(), folders[1].native());
  }
  return folders.front();
}

Snapshot take_snapshot(const Listing& listing, const std::string& name) {
  Snapshot snapshot;
  if (const auto found = listing.folders.find(name); found != listing.folders.end()) {
    snapshot.folders = found->second;
  }
  std::vector<std::string> lines;
  for (const fs::path& folder : snapshot.folders) {
    FolderWalk walk(lines);
    walk.skip_parents_of(folder);
    walk.visit(folder);
  }
  snapshot.digest = digest_parts(lines);
  return snapshot;
}

std::string digest_of_files(std::span<const fs::path> files) {
  std::vector<std::string> lines;
  FolderWalk walk(lines);
  for (const fs::path& file : files) walk.visit(file);
  return digest_parts(lines);
}

}  // namespace ingot::server
