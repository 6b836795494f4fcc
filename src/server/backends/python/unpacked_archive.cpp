#include "server/backends/python/unpacked_archive.h"

#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <system_error>

#include "core/fail.h"
#include "core/log.h"
#include "server/backends/python/process_group.h"

namespace ingot::server {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPattern = "ingot-environment-XXXXXX";

void remove_folder(const fs::path& folder) {
  std::error_code error;
  // An archive may hold read-only folders.
  for (fs::recursive_directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    if (fs::is_directory(entry->symlink_status(error))) {
      fs::permissions(entry->path(), fs::perms::owner_all, error);
    }
  }
  fs::remove_all(folder, error);
  if (error) log::warning("cannot remove '{}': {}", folder.native(), error.message());
}

File open_folder(const fs::path& path) {
  return {open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), path.string()};
}

void remove_abandoned(const fs::path& parent) {
  std::error_code error;
  for (fs::directory_iterator entry(parent, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.size() != kPattern.size() ||
        !name.starts_with(kPattern.substr(0, kPattern.find('X')))) {
      continue;
    }
    const File folder = open_folder(entry->path());
    if (folder.descriptor() >= 0 && folder.status().st_uid == geteuid() &&
        flock(folder.descriptor(), LOCK_EX | LOCK_NB) == 0) {
      remove_folder(entry->path());
    }
  }
}

File make_locked_folder() {
  std::error_code error;
  const fs::path parent = fs::temp_directory_path(error);
  if (error) {
    fail(Code::kUnavailable, "there is no temporary folder for an environment ({}): set TMPDIR",
         error.message());
  }
  remove_abandoned(parent);
  // Until it is locked, another server may take it for abandoned.
  while (true) {
    std::string path = fs::absolute(parent) / kPattern;
    if (mkdtemp(path.data()) == nullptr) fail_with_errno("create", path);
    File folder = open_folder(path);
    if (folder.descriptor() < 0 && errno != ENOENT) fail_with_errno("open", path);
    if (folder.descriptor() < 0) continue;
    // Where there are no locks, nothing is taken for abandoned either.
    TEMP_FAILURE_RETRY(flock(folder.descriptor(), LOCK_SH));
    if (fs::exists(path)) return folder;
  }
}

/// tar keeps members inside the folder, whatever their paths and links.
void unpack(const fs::path& archive, const fs::path& folder,
            const std::function<void()>& check_interruption) {
  const File nothing("/dev/null");
  const File output = File::in_memory("tar's messages");
  constexpr std::string_view kUnwanted[] = {"TAR_OPTIONS"};
  ProcessGroup tar({.program = "tar",
                    .arguments = {"-x", "--no-same-owner", "--no-same-permissions", "-f",
                                  fs::absolute(archive), "-C", folder},
                    .environment = environment_without(kUnwanted)},
                   std::array{nothing.descriptor(), output.descriptor(), output.descriptor()});
  const int status = *tar.wait_while([&] {
    check_interruption();
    return true;
  });
  if (status == 0) return;
  std::string said(1024, '\0');
  said.resize(output.read_at(0, std::as_writable_bytes(std::span(said))));
  said.erase(said.find_last_not_of('\n') + 1);
  fail(Code::kInvalidArgument, "cannot unpack '{}' into '{}': tar {}:\n{}", archive.native(),
       folder.native(), describe_status(status), said);
}

std::string identity_of(const fs::path& archive) {
  const struct stat status = File(archive).status();
  return fmt::format("{} {} {} {} {}", status.st_dev, status.st_ino, status.st_size,
                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

}  // namespace

std::shared_ptr<const UnpackedArchive> UnpackedArchive::of(
    const fs::path& archive, const std::function<void()>& check_interruption) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<const UnpackedArchive>> in_use;
  const std::lock_guard lock(mutex);
  std::erase_if(in_use, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const UnpackedArchive>& known = in_use[identity_of(archive)];
  if (auto shared = known.lock()) return shared;

  auto made = std::make_shared<const UnpackedArchive>();
  log::info("unpacking '{}' into '{}'", archive.native(), made->path().native());
  fs::create_directory(made->path());
  unpack(archive, made->path(), check_interruption);
  known = made;
  return made;
}

UnpackedArchive::UnpackedArchive() : folder_(make_locked_folder()), owner_(getpid()) {}

UnpackedArchive::~UnpackedArchive() {
  // A fork that ends leaves it to its parent.
  if (owner_ == getpid()) remove_folder(folder_.name());
}

// One level down, since an archive sets the permissions of its own top.
fs::path UnpackedArchive::path() const { return fs::path(folder_.name()) / "files"; }

}  // namespace ingot::server
