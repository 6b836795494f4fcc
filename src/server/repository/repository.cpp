#include "server/repository/repository.h"

#include <mutex>
#include <ranges>

#include "core/fail.h"

namespace ingot::server {

void Repository::add(std::shared_ptr<const Model> model) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const Model>& place = models_[model->name][model->version];
  if (place) {
    fail(Code::kInvalidArgument, "version {} of the model '{}' is already served", model->version,
         model->name);
  }
  place = std::move(model);
}

std::shared_ptr<const Model> Repository::find(std::string_view name,
                                              std::string_view version) const {
  const std::shared_lock lock(mutex_);
  // The messages begin with Triton's words, which clients match.
  const auto found = models_.find(name);
  if (found == models_.end()) {
    fail(Code::kNotFound, "Request for unknown model: '{}' is not found. The server has: {}", name,
         fmt::join(std::views::keys(models_), ", "));
  }
  const Versions& versions = found->second;
  if (version.empty()) return versions.rbegin()->second;
  for (const auto& [number, model] : versions) {
    if (std::to_string(number) == version) return model;
  }
  fail(Code::kNotFound, "Request for unknown model: '{}' version {} is not found. It has: {}", name,
       version, fmt::join(std::views::keys(versions), ", "));
}

std::vector<std::int64_t> Repository::versions(std::string_view name) const {
  const std::shared_lock lock(mutex_);
  const auto found = models_.find(name);
  if (found == models_.end()) return {};
  const auto numbers = std::views::keys(found->second);
  return {numbers.begin(), numbers.end()};
}

}  // namespace ingot::server
