#include "server/repository/life_cycle.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "core/fail.h"

namespace ingot::server {
namespace {

bool is_served(Phase phase) { return phase == Phase::kReady || phase == Phase::kReloading; }

bool is_loading(Phase phase) { return phase == Phase::kLoading || phase == Phase::kReloading; }

/// Triton's word for it. `in_use` tells whether a request or a sequence still holds the version.
const char* state_of(Phase phase, bool in_use) {
  if (is_served(phase)) return "READY";
  if (phase == Phase::kUnasked) return "";
  if (phase == Phase::kLoading) return "LOADING";
  return phase == Phase::kUnloaded && in_use ? "UNLOADING" : "UNAVAILABLE";
}

}  // namespace

std::optional<Phase> next_phase(Phase phase, Event event) {
  switch (event) {
    case Event::kBeginLoad:
      return is_served(phase) ? Phase::kReloading : Phase::kLoading;
    case Event::kSucceed:
      return is_loading(phase) ? std::optional(Phase::kReady) : std::nullopt;
    case Event::kFail:
      return is_served(phase) ? Phase::kReady : Phase::kFailed;
    case Event::kLoseStep:
      if (phase == Phase::kUnasked || phase == Phase::kUnloaded) return std::nullopt;
      return Phase::kFailed;
    case Event::kUnload:
      if (is_loading(phase)) return std::nullopt;
      return phase == Phase::kUnasked ? Phase::kUnasked : Phase::kUnloaded;
  }
  return std::nullopt;
}

bool LifeCycles::Entry::missing() const { return required && !is_served(phase); }

bool LifeCycles::Entry::departed() const {
  return !required && !is_loading(phase) &&
         std::ranges::all_of(versions, [](const Version& last) { return last.model.expired(); });
}

void LifeCycles::record(const std::string& name, Event event, std::string reason,
                        const Models& versions) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[name];
  const std::optional<Phase> next = next_phase(entry.phase, event);
  if (!next) {
    fail(Code::kInternal, "the model '{}' cannot take event {} in phase {}", name,
         static_cast<int>(event), static_cast<int>(entry.phase));
  }
  const bool was_missing = entry.missing();
  entry.phase = *next;
  entry.reason = std::move(reason);
  if (event == Event::kSucceed || entry.phase == Phase::kLoading) entry.versions.clear();
  for (const auto& model : versions) entry.versions.push_back({model->version, model});
  entry.required = event == Event::kSucceed || (entry.required && event != Event::kUnload);
  missing_ += int{entry.missing()} - int{was_missing};
}

void LifeCycles::require(const std::string& name) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[name];
  if (!std::exchange(entry.required, true) && entry.missing()) ++missing_;
}

void LifeCycles::forget_departed(const Listing& listing) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) {
    return entry.second.departed() && !listing.folders.contains(entry.first);
  });
}

std::vector<ModelStatus> LifeCycles::lines(const Listing& listing) const {
  std::map<std::string, Entry> shown;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, entry] : entries_) {
      if (!entry.departed() || listing.folders.contains(name)) shown.emplace(name, entry);
    }
  }
  for (const std::string& name : std::views::keys(listing.folders)) shown.try_emplace(name);

  std::vector<ModelStatus> lines;
  lines.reserve(shown.size());
  for (const auto& [name, entry] : shown) {
    if (entry.versions.empty()) {
      lines.push_back({name, "", state_of(entry.phase, /*in_use=*/false), entry.reason});
    }
    for (const auto& [number, model] : entry.versions) {
      lines.push_back(
          {name, std::to_string(number), state_of(entry.phase, !model.expired()), entry.reason});
    }
  }
  return lines;
}

}  // namespace ingot::server
