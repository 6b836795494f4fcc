#include "server/repository/poll_plan.h"

#include <algorithm>

namespace ingot::server {
namespace {

bool has(const Snapshots& snapshots, const std::string& name, const Snapshot& snapshot) {
  const auto found = snapshots.find(name);
  return found != snapshots.end() && found->second == snapshot;
}

/// A model is not gone just because its repository could not be read.
bool is_gone(const Look& look, const std::string& name, const Snapshot& last) {
  return !look.models.contains(name) &&
         std::ranges::none_of(last.folders, [&](const std::filesystem::path& folder) {
           return look.unreadable.contains(folder.parent_path());
         });
}

}  // namespace

PollPlan plan_poll(const Snapshots& tried, const Look& previous, const Look& now) {
  PollPlan plan;
  for (const auto& [name, snapshot] : now.models) {
    if (has(tried, name, snapshot)) continue;
    (has(previous.models, name, snapshot) ? plan.load : plan.settling).insert(name);
  }
  for (const auto& [name, snapshot] : tried) {
    if (is_gone(previous, name, snapshot) && is_gone(now, name, snapshot)) plan.unload.insert(name);
  }
  return plan;
}

}  // namespace ingot::server
