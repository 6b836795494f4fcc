// What the repositories' folders hold at one moment. Symbolic links are followed.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace ingot::server {

struct Listing {
  /// By the model's name. More than one means that several repositories have it.
  std::map<std::string, std::vector<std::filesystem::path>> folders;
  /// The repositories that could not be read, and why. Nothing is known of their models.
  std::map<std::filesystem::path, std::string> unreadable;
};

/// Leaves out files, hidden folders and lost+found.
Listing list_models(std::span<const std::filesystem::path> repositories);

/// The one folder of that name. Throws Code::kNotFound if there is none, and fails for several.
std::filesystem::path folder_of(const Listing& listing, const std::string& name);

/// Equal snapshots mean that a model's files have not changed in between.
struct Snapshot {
  std::vector<std::filesystem::path> folders;
  /// Of every file's name, size, inode and times. Never empty in a snapshot that was taken.
  std::string digest;

  bool operator==(const Snapshot&) const = default;
};

/// A file that cannot be examined counts by its error. Python's __pycache__ does not count.
Snapshot take_snapshot(const Listing& listing, const std::string& name);

/// As Snapshot::digest, of these alone.
std::string digest_of_files(std::span<const std::filesystem::path> files);

}  // namespace ingot::server
