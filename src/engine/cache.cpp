#include "engine/cache.h"

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "core/compile_protocol.h"
#include "core/fail.h"
#include "core/log.h"
#include "engine/compiler_process.h"
#include "engine/digest.h"
#include "engine/opener.h"
#include "engine/package.h"
#include "runtime/executable.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

fs::path path_in_environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

fs::path default_folder() {
  if (fs::path folder = path_in_environment("INGOT_CACHE_DIR"); !folder.empty()) return folder;
  // The XDG specification has relative paths ignored.
  if (const fs::path xdg = path_in_environment("XDG_CACHE_HOME"); xdg.is_absolute()) {
    return xdg / "ingot";
  }
  const fs::path home = path_in_environment("HOME");
  return home.empty() ? home : home / ".cache" / "ingot";
}

}  // namespace

// A claim is a lock on one byte, chosen by the key, of one empty file that all entries share.
CacheClaim::CacheClaim(const fs::path& folder, const std::string& key,
                       const std::function<void()>& waiting)
    : position_(std::stoll(key.substr(0, 15), nullptr, 16)) {
  // Where locking fails, so does storing, which warns; or at worst the work is done twice.
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  const fs::path path = folder / ".lock";
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return;
  file_.emplace(descriptor, path.string());
  while (!set_lock(F_WRLCK) && (errno == EAGAIN || errno == EACCES)) {
    waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

CacheClaim::~CacheClaim() {
  // Closing is not enough if the application has forked meanwhile.
  if (file_) set_lock(F_UNLCK);
}

bool CacheClaim::set_lock(short type) {
  struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = position_, .l_len = 1};
  return fcntl(file_->descriptor(), F_OFD_SETLK, &lock) == 0;
}

std::optional<Cache> Cache::open(const CompileOptions& options, const CompileSettings& settings) {
  if (!settings.cache) return {};
  fs::path folder = settings.cache_dir.empty() ? default_folder() : settings.cache_dir;
  if (folder.empty()) {
    log::warning("there is no folder for the cache, as HOME is not set. Set INGOT_CACHE_DIR.");
    return {};
  }
  return Cache(std::move(folder), digest_parts({encode(options), build_id(compiler_path())}),
               settings.load);
}

std::string Cache::key(const std::string& source_digest) const {
  return digest_parts({source_digest, recipe_});
}

fs::path Cache::path(const std::string& source_digest) const {
  return folder_ / (key(source_digest) + ".ingot");
}

std::optional<Executable> Cache::find(const std::string& source_digest) {
  const fs::path entry = path(source_digest);
  try {
    Executable executable = Executable::load(entry, load_);
    if (executable.handle()->source_digest != source_digest) {
      fail(Code::kInvalidArgument, "'{}' holds another model", entry.string());
    }
    return executable;
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound && !std::exchange(warned_, true)) {
      log::warning("ignoring an entry of the cache: {}", error.what());
    }
    return {};
  }
}

CacheClaim Cache::claim(const std::string& source_digest,
                        const std::function<void()>& waiting) const {
  return {folder_, key(source_digest), waiting};
}

std::optional<Executable> Cache::store(const std::string& source_digest,
                                       const Executable& executable) {
  try {
    executable.save(path(source_digest));
    return ExecutableOpener::open(File(path(source_digest)), load_, false);
  } catch (const Error& error) {
    log::warning("the compiled model is not cached: {}", error.what());
    return {};
  }
}

}  // namespace ingot
