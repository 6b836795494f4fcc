#include "server/backends/python/peer.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <optional>
#include <system_error>

#include "core/fail.h"

namespace ingot::server {
namespace {

constexpr const char* kSocketName = "a worker's socket";

[[noreturn]] void fail_to_connect(const std::filesystem::path& path) {
  fail(Code::kUnavailable,
       "cannot connect to '{}': {}. Is the program that exported the model running?", path.native(),
       std::generic_category().message(errno));
}

}  // namespace

Peer spawn_worker(const Command& command) {
  auto [ours, theirs] = socket_pair();
  const File nothing("/dev/null", O_RDWR);
  // A daemon may have closed these, and their numbers may now be anything's.
  const auto inherited = [&](int descriptor) {
    return fcntl(descriptor, F_GETFD) == 0 ? descriptor : nothing.descriptor();
  };
  const std::array descriptors = {nothing.descriptor(), inherited(STDOUT_FILENO),
                                  inherited(STDERR_FILENO), theirs.descriptor()};
  return {.socket = std::move(ours),
          .process = std::make_unique<ProcessGroup>(command, descriptors)};
}

Peer connect_to_worker(const std::filesystem::path& socket) {
  // An address holds only 107 bytes, so a longer path is reached through a descriptor.
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string path = socket.native();
  std::optional<File> handle;
  if (path.size() >= sizeof(address.sun_path)) {
    handle.emplace(open(path.c_str(), O_PATH | O_CLOEXEC), path);
    if (handle->descriptor() < 0) fail_to_connect(socket);
    path = fmt::format("/proc/self/fd/{}", handle->descriptor());
  }
  path.copy(address.sun_path, path.size());

  File ours(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), kSocketName);
  if (ours.descriptor() < 0 ||
      connect(ours.descriptor(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0) {
    fail_to_connect(socket);
  }
  return {.socket = std::move(ours)};
}

std::pair<File, File> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_with_errno("make", kSocketName);
  }
  return {File(ends[0], kSocketName), File(ends[1], kSocketName)};
}

}  // namespace ingot::server
