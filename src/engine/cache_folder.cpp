#include "engine/cache_folder.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <random>
#include <thread>

#include "core/environment.h"
#include "core/fail.h"
#include "core/parse_whole.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kDefaultCapacity = 10'000'000'000;

// The folder holds <key>.ingot, <key>.partial-<number> while that is being written, and the lock.
constexpr std::string_view kEntrySuffix = ".ingot";
constexpr std::string_view kPartialSuffix = ".partial-";
constexpr std::string_view kLockName = ".lock";

/// Entries that were named by SHA-256 digests, of 64 digits, are evicted in their turn too.
bool is_key(std::string_view text) {
  return (text.size() == 32 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Those in `folder` whose names are a key and one extension.
std::vector<fs::path> keyed_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; file != end; file.increment(error)) {
    if (is_key(file->path().stem().native())) files.push_back(file->path());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    errno = error.value();
    fail_with_errno("list", folder.string());
  }
  return files;
}

/// Another process may have been first.
void remove_file(const fs::path& path) {
  if (unlink(path.c_str()) != 0 && errno != ENOENT) fail_with_errno("remove", path.string());
}

std::optional<File> open_lock(const fs::path& folder, int flags) {
  const fs::path path = folder / kLockName;
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor < 0) return {};
  return File(descriptor, path.string());
}

/// A claim is a lock on one byte, chosen by the key, of one empty file that all entries share.
struct flock lock_for(const std::string& key, short type) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = std::stoll(key.substr(0, 15), nullptr, 16),
          .l_len = 1};
}

bool set_lock(const File& file, const std::string& key, short type) {
  struct flock lock = lock_for(key, type);
  return fcntl(file.descriptor(), F_OFD_SETLK, &lock) == 0;
}

bool is_claimed(const fs::path& folder, const std::string& key) {
  const auto file = open_lock(folder, O_RDONLY);
  struct flock lock = lock_for(key, F_WRLCK);
  return file && fcntl(file->descriptor(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

}  // namespace

CacheClaim::CacheClaim(const fs::path& folder, const std::string& key,
                       const std::function<void()>& waiting)
    : key_(key) {
  // Where locking fails, so does storing, which warns; or at worst the work is done twice.
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  file_ = open_lock(folder, O_RDWR | O_CREAT);
  while (file_ && !set_lock(*file_, key, F_WRLCK) && (errno == EAGAIN || errno == EACCES)) {
    waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

CacheClaim::~CacheClaim() {
  // Closing is not enough if the application has forked meanwhile.
  if (file_) set_lock(*file_, key_, F_UNLCK);
}

fs::path CacheFolder::default_path() {
  if (fs::path folder = environment_variable("INGOT_CACHE_DIR"); !folder.empty()) return folder;
  // The XDG specification has relative paths ignored.
  const fs::path xdg = environment_variable("XDG_CACHE_HOME");
  if (xdg.is_absolute()) return xdg / "ingot";
  const fs::path home = environment_variable("HOME");
  return home.empty() ? home : home / ".cache" / "ingot";
}

std::uint64_t CacheFolder::capacity() {
  const std::string text = environment_variable("INGOT_CACHE_MAX_BYTES");
  if (text.empty()) return kDefaultCapacity;
  std::uint64_t bytes = 0;
  if (!parse_whole(text, bytes)) {
    fail(Code::kInvalidArgument,
         "INGOT_CACHE_MAX_BYTES must be a whole number of bytes, but is '{}'", text);
  }
  return bytes;
}

fs::path CacheFolder::entry(const std::string& key) const { return (path_ / key) += kEntrySuffix; }

std::vector<CacheEntry> CacheFolder::entries() const {
  std::vector<CacheEntry> entries;
  for (const fs::path& path : keyed_files(path_)) {
    struct stat status{};
    if (path.extension() == kEntrySuffix && lstat(path.c_str(), &status) == 0 &&
        S_ISREG(status.st_mode)) {
      entries.push_back({path, static_cast<std::uint64_t>(status.st_size), status.st_mtim});
    }
  }
  std::ranges::sort(entries, std::greater(), [](const CacheEntry& entry) {
    return std::tie(entry.last_used.tv_sec, entry.last_used.tv_nsec, entry.path.native());
  });
  return entries;
}

File CacheFolder::write(const std::string& key, std::span<const std::byte> bytes) const {
  remove_abandoned(key);
  const fs::path partial =
      path_ / fmt::format("{}{}{}", key, kPartialSuffix, std::random_device()());
  const std::string name = entry(key).string();
  const int descriptor = open(partial.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_with_errno("write", name);
  File file(descriptor, name);
  try {
    file.write(bytes);
    if (fsync(descriptor) != 0) fail_with_errno("write", name);
    mark_used(file);
    if (std::rename(partial.c_str(), name.c_str()) != 0) fail_with_errno("write", name);
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
  return file;
}

void CacheFolder::mark_used(const File& entry) {
  // The kernel's own "now" is too coarse to order uses, but only an owner may give another.
  std::array<timespec, 2> now{};
  clock_gettime(CLOCK_REALTIME, now.data());
  now[1] = now[0];
  if (futimens(entry.descriptor(), now.data()) != 0) futimens(entry.descriptor(), nullptr);
}

void CacheFolder::shrink_to(std::uint64_t bytes) const {
  std::uint64_t total = 0;
  for (const CacheEntry& entry : entries()) {
    total += entry.bytes;
    if (total > bytes) remove_file(entry.path);
  }
}

std::vector<CacheEntry> CacheFolder::clear() const {
  std::vector<CacheEntry> removed = entries();
  for (const CacheEntry& entry : removed) remove_file(entry.path);
  remove_abandoned("");
  return removed;
}

void CacheFolder::remove_abandoned(const std::string& claimed_key) const {
  for (const fs::path& path : keyed_files(path_)) {
    if (!path.extension().native().starts_with(kPartialSuffix)) continue;
    // One that may not be removed is another user's, and no reason to fail.
    if (path.stem() == claimed_key || !is_claimed(path_, path.stem())) unlink(path.c_str());
  }
}

}  // namespace ingot
