#pragma once

#include <fmt/format.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/backends/backend.h"

namespace ingot::server {

/// What stays the same for each of an instance's workers.
struct InstanceContext {
  /// Such as "model 'add' version 1, instance add_0_0".
  std::string label;
  /// As BackendSetup's.
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// As Hosting's. There is no service while a configuration is being completed.
  Service* service = nullptr;
  std::shared_ptr<Seat> seat;
  std::function<void(Job)> reschedule;
  /// Whether a worker may wait for a stream's reader.
  bool paces_streams = false;

  [[nodiscard]] std::string about(std::string_view message) const {
    return fmt::format("{}: {}", label, message);
  }
};

}  // namespace ingot::server
