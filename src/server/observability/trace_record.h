#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/observability/trace.h"

namespace ingot::server {

struct TraceLevel {
  bool timestamps = false;
  bool tensors = false;

  [[nodiscard]] bool is_on() const { return timestamps || tensors; }
};

/// A trace in Triton's JSON format. Once it and all its children are gone, `done` gets their
/// elements, separated by commas.
std::shared_ptr<Trace> record_trace(const Model& model, TraceLevel level,
                                    std::function<void(std::string)> done);

}  // namespace ingot::server
