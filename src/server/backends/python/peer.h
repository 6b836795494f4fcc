#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "engine/file.h"
#include "server/backends/python/process_group.h"

namespace ingot::server {

/// A worker that has yet to be spoken to.
struct Peer {
  File socket;
  /// Null for one that was running already.
  std::unique_ptr<ProcessGroup> process;
};

Peer spawn_worker(const Command& command);
/// Never waits. Throws Code::kUnavailable if nothing listens there.
Peer connect_to_worker(const std::filesystem::path& socket);

/// Two connected Unix stream sockets.
std::pair<File, File> socket_pair();

}  // namespace ingot::server
