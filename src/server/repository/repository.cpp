#include "server/repository/repository.h"

#include <algorithm>
#include <mutex>
#include <ranges>
#include <utility>

#include "core/fail.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {
namespace {

bool has_version(const Model& model, std::string_view version) {
  const fmt::format_int number(model.version);
  return version.empty() || version == std::string_view(number.data(), number.size());
}

/// A replaced model is filed under each way in which a client could ask for it. The name alone
/// stood only for the highest version: the same ID on a lower one is another sequence.
std::string key_of(std::string_view name, std::string_view version) {
  return fmt::format("{}/{}", version, name);
}

}  // namespace

void Repository::publish(const std::string& name, Models versions) {
  std::ranges::sort(versions, {}, &Model::version);
  // Before the lock, so that they are destroyed after it.
  Models previous;
  const std::lock_guard lock(mutex_);
  Models& place = models_[name];
  previous = std::exchange(place, std::move(versions));
  for (const std::shared_ptr<const Model>& model : previous) {
    if (std::ranges::find(place, model) != place.end()) continue;
    replaced_[key_of(name, std::to_string(model->version))].emplace_back(model);
  }
  if (!previous.empty() && (place.empty() || place.back() != previous.back())) {
    replaced_[key_of(name, "")].emplace_back(previous.back());
  }
  if (place.empty()) models_.erase(name);
  forget_dead();
}

std::shared_ptr<const Model> Repository::find(std::string_view name,
                                              std::string_view version) const {
  const std::shared_lock lock(mutex_);
  if (const auto* model = served(name, version)) return *model;
  fail_to_find(name, version);
}

std::shared_ptr<const Model> Repository::find(std::string_view name, std::string_view version,
                                              const SequenceReader& sequence) const {
  std::shared_ptr<const Model> current;
  {
    const std::shared_lock lock(mutex_);
    if (const auto* model = served(name, version)) current = *model;
    if (current && (replaced_.empty() || !replaced_.contains(key_of(name, version)))) {
      return current;
    }
  }
  if (const Models replaced = replaced_with_sequences(name, version); !replaced.empty()) {
    const std::optional<SequenceStep> step = sequence();
    // An identifier that has started again on the current model belongs to that.
    if (step && !(current && current->scheduler->holds(step->id))) {
      for (const std::shared_ptr<const Model>& model : replaced) {
        Scheduler& scheduler = *model->scheduler;
        if (step->start && scheduler.holds(step->id)) scheduler.abandon(step->id);
        // An ensemble holds on while it has requests for its steps, which a start must not
        // overtake.
        if (scheduler.holds(step->id)) return model;
      }
    }
  }
  return current ? current : find(name, version);
}

Models Repository::versions(std::string_view name) const {
  const std::shared_lock lock(mutex_);
  const auto found = models_.find(name);
  return found == models_.end() ? Models() : found->second;
}

Models Repository::all() const {
  Models result;
  const std::shared_lock lock(mutex_);
  for (const Models& versions : std::views::values(models_)) {
    result.insert(result.end(), versions.begin(), versions.end());
  }
  return result;
}

Models Repository::alive() const {
  // In this order, a model that is replaced meanwhile is not missed.
  Models alive = all();
  {
    const std::shared_lock lock(mutex_);
    for (const auto& weak : std::views::join(std::views::values(replaced_))) {
      if (std::shared_ptr<const Model> model = weak.lock()) alive.push_back(std::move(model));
    }
  }
  return alive;
}

void Repository::drain() const {
  for (const std::shared_ptr<const Model>& model : alive()) model->scheduler->drain();
}

const std::shared_ptr<const Model>* Repository::served(std::string_view name,
                                                       std::string_view version) const {
  const auto found = models_.find(name);
  if (found == models_.end()) return nullptr;
  for (const std::shared_ptr<const Model>& model : std::views::reverse(found->second)) {
    if (has_version(*model, version)) return &model;
  }
  return nullptr;
}

// The messages begin with Triton's words, which clients match.
void Repository::fail_to_find(std::string_view name, std::string_view version) const {
  if (const auto found = models_.find(name); found != models_.end()) {
    fail(Code::kNotFound, "Request for unknown model: '{}' version {} is not found. It has: {}",
         name, version, fmt::join(std::views::transform(found->second, &Model::version), ", "));
  }
  if (models_.empty()) {
    fail(Code::kNotFound, "Request for unknown model: '{}' is not found. No model is loaded", name);
  }
  fail(Code::kNotFound, "Request for unknown model: '{}' is not found. The server has: {}", name,
       fmt::join(std::views::keys(models_), ", "));
}

void Repository::forget_dead() const {
  for (auto& models : std::views::values(replaced_)) {
    std::erase_if(models, [](const auto& weak) { return weak.expired(); });
  }
  std::erase_if(replaced_, [](const auto& entry) { return entry.second.empty(); });
}

Models Repository::replaced_with_sequences(std::string_view name, std::string_view version) const {
  Models models;
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = replaced_.find(key_of(name, version)); found != replaced_.end()) {
      models.reserve(found->second.size());
      for (const auto& weak : std::views::reverse(found->second)) models.push_back(weak.lock());
    }
  }
  if (std::erase(models, nullptr) > 0) {
    // Once they are all gone, requests take the short way through find() again.
    const std::lock_guard lock(mutex_);
    forget_dead();
  }
  std::erase_if(models, [&](const std::shared_ptr<const Model>& model) {
    return model->name != name || !model->scheduler->has_sequences();
  });
  return models;
}

}  // namespace ingot::server
