#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "engine/file.h"
#include "ingot/compile.h"

namespace ingot {

/// The right to compile one entry. It ends with this object, or with the process.
class CacheClaim {
 public:
  /// Waits for whichever thread or process holds the claim, calling `waiting` meanwhile.
  CacheClaim(const std::filesystem::path& folder, const std::string& key,
             const std::function<void()>& waiting);
  CacheClaim(const CacheClaim&) = delete;
  CacheClaim& operator=(const CacheClaim&) = delete;
  ~CacheClaim();

 private:
  bool set_lock(short type);

  std::optional<File> file_;
  off_t position_;
};

/// A folder of executables, each named by a digest of all that shapes it, as seen by one
/// compilation. Trouble with the folder or an entry is a warning, never an error.
class Cache {
 public:
  /// `options` names real targets. Nothing if there is no folder to use.
  static std::optional<Cache> open(const CompileOptions& options, const CompileSettings& settings);

  [[nodiscard]] std::optional<Executable> find(const std::string& source_digest);
  [[nodiscard]] CacheClaim claim(const std::string& source_digest,
                                 const std::function<void()>& waiting) const;
  /// Returns the entry, whose memory other processes can share; nothing if it could not be kept.
  std::optional<Executable> store(const std::string& source_digest, const Executable& executable);

 private:
  Cache(std::filesystem::path folder, std::string recipe, const LoadOptions& load)
      : folder_(std::move(folder)), recipe_(std::move(recipe)), load_(load) {}

  [[nodiscard]] std::string key(const std::string& source_digest) const;
  [[nodiscard]] std::filesystem::path path(const std::string& source_digest) const;

  std::filesystem::path folder_;
  std::string recipe_;  ///< The digest of the options and the compiler's build.
  LoadOptions load_;
  bool warned_ = false;
};

}  // namespace ingot
