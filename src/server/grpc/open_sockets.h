#pragma once

#include <sys/types.h>

#include <cstddef>
#include <map>

namespace ingot::server::rpc {

/// Tells how many of the sockets that were given to gRPC are still open, which gRPC does not. Use
/// it from one thread at a time.
class OpenSockets {
 public:
  void add(int socket);
  [[nodiscard]] bool at_least(std::size_t count);

 private:
  /// By descriptor. One that has been closed has another inode or none.
  std::map<int, ino_t> inodes_;
};

}  // namespace ingot::server::rpc
