// Holds users' arrays to what a step needs. `role` is "input" or "anchor", for messages.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ingot/tensor.h"

namespace ingot::step {

using ShapeView = std::span<const std::int64_t>;

/// Checks that `array` holds `count` batches that fit `spec`, and returns the shape of one, which
/// points into `array`.
ShapeView batch_shape(std::string_view role, const TensorSpec& spec, const Tensor& array,
                      std::int64_t count);

/// Checks that an anchor's array, of `count` batches of shape `given`, suits what was `computed`.
void check_anchor_shape(const TensorSpec& spec, ShapeView computed, ShapeView given,
                        std::int64_t count);

}  // namespace ingot::step
