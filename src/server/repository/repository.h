#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "server/model.h"

namespace ingot::server {

/// The models being served, by name and version. Thread-safe.
class Repository {
 public:
  /// Throws if that name and version are taken.
  void add(std::shared_ptr<const Model> model);

  /// `version` is as a client writes it; empty means the highest. Throws Code::kNotFound.
  [[nodiscard]] std::shared_ptr<const Model> find(std::string_view name,
                                                  std::string_view version) const;
  /// In ascending order.
  [[nodiscard]] std::vector<std::int64_t> versions(std::string_view name) const;

 private:
  using Versions = std::map<std::int64_t, std::shared_ptr<const Model>>;

  mutable std::shared_mutex mutex_;
  std::map<std::string, Versions, std::less<>> models_;
};

}  // namespace ingot::server
