#include "runtime/atomic_write.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/status.h"

namespace ingot::runtime {
namespace {

using Parts = std::span<const std::span<const std::byte>>;

bool write_and_sync(int descriptor, Parts parts) {
  for (std::span<const std::byte> part : parts) {
    while (!part.empty()) {
      const ssize_t written = write(descriptor, part.data(), part.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) part = part.subspan(static_cast<std::size_t>(written));
    }
  }
  return fsync(descriptor) == 0;
}

/// Keeps the permissions of `old`, if there is one.
ingot_status replace(const char* path, const struct stat* old, Parts parts) {
  std::uint64_t nonce = 0;
  // Android has no function for this before version 9.
  if (syscall(SYS_getrandom, &nonce, sizeof nonce, 0) < 0) return fail_with_errno("write", path);
  const char* slash = std::strrchr(path, '/');
  const int folder_length = slash == nullptr ? 0 : static_cast<int>(slash - path) + 1;
  char temporary[PATH_MAX + 32];
  std::snprintf(temporary, sizeof temporary, "%.*s.%016" PRIx64 ".tmp", folder_length, path, nonce);

  const int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return fail_with_errno("write", path);
  if (old != nullptr) fchmod(descriptor, old->st_mode & 0777);
  ingot_status status = INGOT_OK;
  if (!write_and_sync(descriptor, parts) || std::rename(temporary, path) != 0) {
    status = fail_with_errno("write", path);
    unlink(temporary);
  }
  close(descriptor);
  return status;
}

}  // namespace

ingot_status write_atomically(const char* path, Parts parts) {
  struct stat old{};
  const bool exists = stat(path, &old) == 0;
  char resolved[PATH_MAX];
  if (exists && !S_ISREG(old.st_mode)) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "cannot write '%s': it is not a regular file", path);
  }
  if (exists && realpath(path, resolved) == nullptr) return fail_with_errno("write", path);

  // An interrupt waits until the temporary file is gone.
  sigset_t interrupts;
  sigset_t previous;
  sigemptyset(&interrupts);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGXFSZ}) sigaddset(&interrupts, number);
  pthread_sigmask(SIG_BLOCK, &interrupts, &previous);
  const ingot_status status =
      exists ? replace(resolved, &old, parts) : replace(path, nullptr, parts);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return status;
}

}  // namespace ingot::runtime
