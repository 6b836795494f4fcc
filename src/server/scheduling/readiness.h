// What the schedulers make of Backend::unready_reason().
#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "ingot/error.h"
#include "server/model.h"

namespace ingot::server {

inline Error unready_error(const Model& model, std::string_view reason) {
  return {Code::kUnavailable,
          fmt::format("model '{}' version {} is not ready: {}", model.name, model.version, reason)};
}

/// The first instance's reason, or nothing if `reason_of` gives none for any of them.
std::string reason_if_none_is_ready(std::size_t instances, const auto& reason_of) {
  std::string first = reason_of(0);
  for (std::size_t index = 1; index < instances && !first.empty(); ++index) {
    if (reason_of(index).empty()) first.clear();
  }
  return first;
}

}  // namespace ingot::server
