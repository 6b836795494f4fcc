#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/request.h"

namespace ingot::server {

enum class OutputCheck : std::uint8_t {
  /// As Triton's Python backend: what was not asked for is dropped, and the rest is sent as it is.
  kLenient,
  /// Names, types and shapes must be as declared. A model that is not decoupled must also return
  /// all that was asked for, with the request's number of rows.
  kStrict,
};

/// The outputs that users' code returned by name, as Response::outputs. `declared` is as
/// BackendSetup::outputs. Throws Code::kInternal, naming the model and the output.
Tensors arrange_outputs(const Request& request, std::span<const TensorSpec> declared,
                        std::vector<NamedTensor> outputs, OutputCheck check);

}  // namespace ingot::server
