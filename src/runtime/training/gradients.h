// Arithmetic on a weight's gradient, which is float32 or float64.
#pragma once

#include <cstddef>

#include "runtime/pool.h"
#include "runtime/training/plan.h"

namespace ingot::runtime {

/// sum += addend. Both lie at a multiple of INGOT_ALIGNMENT, and are padded to one with zeros.
void add_gradient(const StateTensor& weight, std::byte* sum, const std::byte* addend, Team& team);

/// `elements` have the type of `tensor`.
bool all_finite(const StateTensor& tensor, const std::byte* elements);

}  // namespace ingot::runtime
