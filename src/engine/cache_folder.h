#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/file.h"

namespace ingot {

/// The right to write one entry. It ends with this object, or with the process.
class CacheClaim {
 public:
  /// Waits for whichever thread or process holds the claim, calling `waiting` meanwhile.
  CacheClaim(const std::filesystem::path& folder, const std::string& key,
             const std::function<void()>& waiting);
  CacheClaim(const CacheClaim&) = delete;
  CacheClaim& operator=(const CacheClaim&) = delete;
  ~CacheClaim();

 private:
  std::optional<File> file_;
  std::string key_;
};

struct CacheEntry {
  std::filesystem::path path;
  std::uint64_t bytes = 0;
  timespec last_used = {};
};

/// The cache's files, which any number of threads and processes may work on at once. An entry is
/// only ever renamed into place or unlinked, so whoever has it mapped keeps it. Files that are not
/// named as the cache names its own are never touched. Methods throw an Error.
class CacheFolder {
 public:
  /// INGOT_CACHE_DIR, else the XDG cache folder; empty if the environment names none.
  static std::filesystem::path default_path();
  /// INGOT_CACHE_MAX_BYTES, or its default.
  static std::uint64_t capacity();

  /// The folder need not exist.
  explicit CacheFolder(std::filesystem::path path) : path_(std::move(path)) {}

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// A key is a digest.
  [[nodiscard]] std::filesystem::path entry(const std::string& key) const;
  /// The most recently used first.
  [[nodiscard]] std::vector<CacheEntry> entries() const;

  /// Returns the new entry, open. The caller holds its claim.
  [[nodiscard]] File write(const std::string& key, std::span<const std::byte> bytes) const;
  /// Does nothing where the entry may not be changed.
  static void mark_used(const File& entry);

  /// Removes the least recently used entries until the rest fit in `bytes`.
  void shrink_to(std::uint64_t bytes) const;
  /// Removes every entry, which it returns, and what killed writers left.
  [[nodiscard]] std::vector<CacheEntry> clear() const;

 private:
  void remove_abandoned(const std::string& claimed_key) const;

  std::filesystem::path path_;
};

}  // namespace ingot
