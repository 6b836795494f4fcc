#include "server/protocol/slow_readers.h"

#include <mutex>
#include <unordered_map>
#include <utility>

namespace ingot::server {
namespace {

struct Watches {
  std::mutex mutex;
  /// By the token's flag, which all of a reader's requests share and no other's do.
  std::unordered_map<const void*, const ReaderWatch*> by_flag;
};

/// Never destroyed, since a stream may outlast main().
Watches& watches() {
  static auto* const all = new Watches;
  return *all;
}

}  // namespace

ReaderWatch::ReaderWatch(CancellationToken token, std::size_t max_backlog,
                         std::function<std::size_t()> unread)
    : token_(std::move(token)), max_backlog_(max_backlog), unread_(std::move(unread)) {
  const std::lock_guard lock(watches().mutex);
  watches().by_flag.emplace(token_.flag(), this);
}

ReaderWatch::~ReaderWatch() {
  const std::lock_guard lock(watches().mutex);
  watches().by_flag.erase(token_.flag());
}

bool reader_is_behind(const Request& request) {
  const std::lock_guard lock(watches().mutex);
  const auto found = watches().by_flag.find(request.cancellation.flag());
  if (found == watches().by_flag.end()) return false;
  // Well short of half, where a gRPC stream takes no more requests.
  return found->second->unread_() > found->second->max_backlog_ / 4;
}

}  // namespace ingot::server
