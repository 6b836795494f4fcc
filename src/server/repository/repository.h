#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>
#include <string_view>
#include <vector>

#include "server/model.h"
#include "server/request.h"

namespace ingot::server {

using Models = std::vector<std::shared_ptr<const Model>>;

/// The models being served, by name and version. Thread-safe.
class Repository {
 public:
  /// Reads a request's place in a sequence, which may cost a pass over its text.
  using SequenceReader = std::function<std::optional<SequenceStep>()>;

  /// Makes `versions` all that is served under `name`, in one step; none removes the name. Those
  /// replaced live on while a request or a sequence uses them.
  void publish(const std::string& name, Models versions);

  /// `version` is as a client writes it; empty means the highest. Throws Code::kNotFound.
  [[nodiscard]] std::shared_ptr<const Model> find(std::string_view name,
                                                  std::string_view version) const;
  /// The same for an inference request. One that continues a live sequence gets the model that
  /// holds it, even if that has been replaced. `sequence` is called only if that could be so.
  [[nodiscard]] std::shared_ptr<const Model> find(std::string_view name, std::string_view version,
                                                  const SequenceReader& sequence) const;
  /// In ascending order; none for an unknown name.
  [[nodiscard]] Models versions(std::string_view name) const;
  /// By name, then version.
  [[nodiscard]] Models all() const;

  /// Calls Scheduler::drain() for every model that is still alive.
  void drain() const;

 private:
  mutable std::shared_mutex mutex_;
  std::map<std::string, Models, std::less<>> models_;
};

}  // namespace ingot::server
