// Holds users' arrays to what a step needs. `role` is "input" or "anchor", for messages.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "engine/step/counts.h"
#include "ingot/tensor.h"

namespace ingot::step {

using ShapeView = std::span<const std::int64_t>;

/// Checks that `array` holds `counts` values that fit `spec`, and returns the shape of one, which
/// points into `array`.
ShapeView batch_shape(std::string_view role, const TensorSpec& spec, const Tensor& array,
                      const Counts& counts);

/// Checks that an anchor's array, of `counts` values of shape `given`, suits what was `computed`.
void check_anchor_shape(const TensorSpec& spec, ShapeView computed, ShapeView given,
                        const Counts& counts);

}  // namespace ingot::step
