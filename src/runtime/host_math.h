#pragma once

#include <cstdint>

namespace ingot::runtime {

/// The `math` service of <ingot/abi.h>.
void apply_math(std::intptr_t function, double* x, const double* y, std::intptr_t count);

}  // namespace ingot::runtime
