#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "server/repository/listing.h"

namespace ingot::server {

using Snapshots = std::map<std::string, Snapshot>;

/// The repositories as one poll found them.
struct Look {
  Snapshots models;
  std::set<std::filesystem::path> unreadable;
};

struct PollPlan {
  std::set<std::string> load;
  std::set<std::string> unload;
  /// These have changed too, but may not have finished changing.
  std::set<std::string> settling;
};

/// Acts on a difference from the files that were last `tried`, whether or not those loaded, once
/// two consecutive looks agree on it.
PollPlan plan_poll(const Snapshots& tried, const Look& previous, const Look& now);

}  // namespace ingot::server
