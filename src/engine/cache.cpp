#include "engine/cache.h"

#include "core/fail.h"
#include "core/log.h"
#include "engine/compiler_build.h"
#include "engine/digest.h"
#include "engine/opener.h"
#include "runtime/executable.h"

namespace ingot {

std::optional<Cache> Cache::open(std::vector<std::string> recipe, const CompileSettings& settings) {
  if (!settings.cache) return {};
  CacheFolder folder(settings.cache_dir.empty() ? CacheFolder::default_path() : settings.cache_dir);
  if (folder.path().empty()) {
    log::warning("there is no folder for the cache, as HOME is not set. Set INGOT_CACHE_DIR.");
    return {};
  }
  recipe.push_back(compiler_build());
  return Cache(std::move(folder), digest_parts(recipe), settings.load);
}

std::string Cache::key(const std::string& source_digest) const {
  return digest_parts({source_digest, recipe_});
}

void Cache::warn_once(std::string_view consequence, std::string_view cause) {
  if (!std::exchange(warned_, true)) log::warning("{}: {}", consequence, cause);
}

std::optional<Executable> Cache::find(const std::string& source_digest) {
  try {
    const File entry(folder_.entry(key(source_digest)), O_RDONLY | O_NONBLOCK);
    Executable executable = ExecutableOpener::open(entry, load_, true);
    if (executable.handle()->source_digest != source_digest) {
      fail(Code::kInvalidArgument, "'{}' holds another model", entry.name());
    }
    CacheFolder::mark_used(entry);
    return executable;
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) warn_once("ignoring an entry of the cache", error.what());
    return {};
  }
}

CacheClaim Cache::claim(const std::string& source_digest,
                        const std::function<void()>& waiting) const {
  return {folder_.path(), key(source_digest), waiting};
}

std::optional<Executable> Cache::store(const std::string& source_digest,
                                       const Executable& executable) {
  const std::span<const std::byte> bytes = executable.handle()->file.bytes();
  std::optional<Executable> stored;
  try {
    if (bytes.size() > capacity_) {
      fail(Code::kUnavailable, "it takes {} bytes, and INGOT_CACHE_MAX_BYTES allows {}",
           bytes.size(), capacity_);
    }
    stored = ExecutableOpener::open(folder_.write(key(source_digest), bytes), load_, false);
  } catch (const Error& error) {
    warn_once("the compiled model is not cached", error.what());
  }
  // Afterwards, so that the last of several writers sees all their entries.
  try {
    folder_.shrink_to(capacity_);
  } catch (const Error& error) {
    warn_once("the cache may be over its size limit", error.what());
  }
  return stored;
}

}  // namespace ingot
