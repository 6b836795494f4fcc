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

  /// all(), and those that were replaced and still have requests or sequences.
  [[nodiscard]] Models alive() const;
  /// Calls Scheduler::drain() for each of those.
  void drain() const;

 private:
  template <typename Value>
  using ByName = std::map<std::string, Value, std::less<>>;

  /// These need `mutex_`, and the last needs it exclusively.
  [[nodiscard]] const std::shared_ptr<const Model>* served(std::string_view name,
                                                           std::string_view version) const;
  [[noreturn]] void fail_to_find(std::string_view name, std::string_view version) const;
  void forget_dead() const;

  /// The replaced models of that name and version that have live sequences, newest first.
  [[nodiscard]] Models replaced_with_sequences(std::string_view name,
                                               std::string_view version) const;

  // No model is destroyed or called while this is held.
  mutable std::shared_mutex mutex_;
  ByName<Models> models_;
  mutable ByName<std::vector<std::weak_ptr<const Model>>> replaced_;
};

}  // namespace ingot::server
