#include "server/grpc/open_sockets.h"

#include <sys/stat.h>

namespace ingot::server::rpc {
namespace {

/// 0 for a descriptor that is not open.
ino_t inode_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

void OpenSockets::add(int socket) { inodes_[socket] = inode_of(socket); }

bool OpenSockets::at_least(std::size_t count) {
  std::size_t open = 0;
  for (auto entry = inodes_.begin(); open < count && inodes_.size() >= count;) {
    if (inode_of(entry->first) == entry->second) {
      ++entry;
      ++open;
    } else {
      entry = inodes_.erase(entry);
    }
  }
  return open == count;
}

}  // namespace ingot::server::rpc
