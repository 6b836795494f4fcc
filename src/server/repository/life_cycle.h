#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/repository/listing.h"
#include "server/repository/model_manager.h"

namespace ingot::server {

/// Where a model stands. It is served in kReady and kReloading.
enum class Phase : std::uint8_t { kUnasked, kLoading, kReady, kReloading, kFailed, kUnloaded };

enum class Event : std::uint8_t {
  kBeginLoad,
  kSucceed,
  /// Also without kBeginLoad, as when a model's folder or steps are missing.
  kFail,
  /// An ensemble can no longer run on the models that its steps name.
  kLoseStep,
  kUnload,
};

/// Nothing if `event` cannot happen in `phase`.
std::optional<Phase> next_phase(Phase phase, Event event);

/// Every model's phase, as the index and readiness show it. One thread at a time writes and any may
/// read; no method waits for a load.
class LifeCycles {
 public:
  /// `reason` explains the phase that follows. `versions` are those served from kSucceed on.
  void record(const std::string& name, Event event, std::string reason = {},
              const Models& versions = {});
  /// From now until it is unloaded, the model should be served. kSucceed implies this.
  void require(const std::string& name);
  /// Drops the models that lines() would leave out.
  void forget_departed(const Listing& listing);

  /// The listed models and those that are loading, should be served or still run requests.
  [[nodiscard]] std::vector<ModelStatus> lines(const Listing& listing) const;
  [[nodiscard]] bool all_required_are_served() const { return missing_ == 0; }

 private:
  struct Version {
    std::int64_t number;
    std::weak_ptr<const Model> model;
  };

  struct Entry {
    Phase phase = Phase::kUnasked;
    bool required = false;
    std::string reason;
    /// Those that are served, or were last.
    std::vector<Version> versions;

    [[nodiscard]] bool missing() const;
    [[nodiscard]] bool departed() const;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::atomic<int> missing_ = 0;
};

}  // namespace ingot::server
