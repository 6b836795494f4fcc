#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/cache_folder.h"
#include "ingot/compile.h"

namespace ingot {

/// The cache as one compilation sees it. Trouble with the folder or an entry is at most one
/// warning, and never an error.
class Cache {
 public:
  /// `recipe` is all that shapes the executable, besides the model and the compiler. Nothing if
  /// there is no folder to use.
  static std::optional<Cache> open(std::vector<std::string> recipe,
                                   const CompileSettings& settings);

  [[nodiscard]] std::optional<Executable> find(const std::string& source_digest);
  [[nodiscard]] CacheClaim claim(const std::string& source_digest,
                                 const std::function<void()>& waiting) const;
  /// Evicts to make up for it. Returns the entry, whose memory other processes can share; nothing
  /// if it could not be kept. The caller holds the claim.
  std::optional<Executable> store(const std::string& source_digest, const Executable& executable);

 private:
  Cache(CacheFolder folder, std::string recipe, const LoadOptions& load)
      : folder_(std::move(folder)), recipe_(std::move(recipe)), load_(load) {}

  [[nodiscard]] std::string key(const std::string& source_digest) const;
  void warn_once(std::string_view consequence, std::string_view cause);

  CacheFolder folder_;
  std::uint64_t capacity_ = CacheFolder::capacity();
  std::string recipe_;  ///< A digest, which covers the compiler's build too.
  LoadOptions load_;
  bool warned_ = false;
};

}  // namespace ingot
