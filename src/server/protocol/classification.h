#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ingot/tensor.h"

namespace ingot::server {

/// The `count` highest of `scores`, or of each of its rows if it is `batched`, as BYTES elements
/// "score:index" or "score:index:label". Of equal scores the first comes first, and NaN is lowest.
/// Throws an Error for the client if the results would be too many.
Tensor classify(const Tensor& scores, bool batched, std::uint64_t count,
                std::span<const std::string> labels);

}  // namespace ingot::server
