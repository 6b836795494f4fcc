#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "server/scheduling/executor.h"
#include "server/scheduling/load_waits.h"

namespace ingot::server {

class Host;
struct Service;

/// What a load tells CompileSettings::progress while it waits for users' code.
constexpr std::string_view kHostedStage = "running the model's code";

/// Every Host of one server, for as long as it has threads. Thread-safe.
class Hosts {
 public:
  /// Keeps the references, and does not use `service` yet.
  Hosts(Service& service, Executor& alarms) : service_(service), alarms_(alarms) {}

  [[nodiscard]] Service& service() const { return service_; }
  /// Only for the thread that loads.
  [[nodiscard]] LoadWaits& load_waits() { return load_waits_; }

  /// The host closes when the last copy of the result goes, which any thread may bring about.
  [[nodiscard]] std::shared_ptr<Host> open(const Model& model, std::size_t instances);

  /// Whether a load is waiting for this thread to finish a warm-up.
  [[nodiscard]] bool warm_up_here() const;
  [[nodiscard]] bool any_is_busy() const;
  /// The others are left to end in good order.
  void interrupt_busy();

  /// Ends them all; the owner must call it. It waits for the backends' destructors for at most
  /// `patience`, or for ever if that is 0, and hardly at all for a batch. A thread that is stuck is
  /// left behind, and holds on to `surroundings` until it ends.
  void close(std::chrono::milliseconds patience, const std::shared_ptr<const void>& surroundings);

 private:
  [[nodiscard]] std::vector<std::shared_ptr<Host>> all() const;

  Service& service_;
  Executor& alarms_;
  LoadWaits load_waits_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Host>> hosts_;
};

}  // namespace ingot::server
